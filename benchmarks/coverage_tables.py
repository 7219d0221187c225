"""The data of the coverage page."""

import csv
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

AS_IT_IS, REWRITE, KERNEL, NOT = "as is", "rewrite", "kernel", "no"

_FOLDER = Path(__file__).parents[1] / "source/reference/coverage"


@dataclass(frozen=True)
class Table:
    file: Path
    columns: tuple[str, ...]

    def read(self):
        with self.file.open(newline="", encoding="utf-8") as lines:
            return {name: cells for name, *cells in list(csv.reader(lines))[1:]}

    def write(self, rows):
        with self.file.open("w", newline="", encoding="utf-8") as lines:
            body = ([name, *rows[name]] for name in sorted(rows, key=str.lower))
            csv.writer(lines, lineterminator="\n").writerows([self.columns, *body])


DTYPES = ("float32", "float16", "int64", "bool")
OPERATORS = Table(_FOLDER / "operators.csv", ("Operator", *DTYPES))
ARCHITECTURES = Table(_FOLDER / "architectures.csv", ("Architecture", "Runs", "For"))


def summary(ways):
    counts = Counter(filter(None, ways))
    right = counts.total() - counts[NOT]
    return f"{right} of {counts.total()} end right ({right / counts.total():.1%}): {dict(counts)}"
