"""Which branches of a core the calls take. cpp/check/coverage builds what counts them."""

import contextlib
import ctypes
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy

from opsmith.project.operator import OperatorName

# What gcc and clang call a function's counters.
_COUNTERS = re.compile(r"^(\w+) (\w+) [bB] (?:__gcov0\.|__llvm_gcov_ctr)", re.MULTILINE)
_ANCHOR = "opsmith_coverage_dump"
_GCOV_LINE = re.compile(r"^ *([\d#=-]+)\*?: *(\d+):(.*)$", re.MULTILINE)
# A branch that is taken once, twice, three times or more often is news each time.
_MOST_TOLD_APART = 4


class Coverage:
    def __init__(self, library: Path, symbols: str, operator: OperatorName) -> None:
        self._library = ctypes.CDLL(str(library))
        self._library.opsmith_coverage_begin.restype = ctypes.c_bool
        self._name = operator.namespace.encode(), operator.overloaded_name.encode()
        self._is_from_clang = "__llvm_gcov_ctr" in symbols
        places = [
            numpy.arange(int(start, 16), int(start, 16) + int(size, 16), 8) // 8
            for start, size in _COUNTERS.findall(symbols)
        ]
        self._places = numpy.sort(numpy.concatenate(places))
        anchor = re.findall(rf"^(\w+) \w+ T {_ANCHOR}$", symbols, re.MULTILINE)[0]
        base = ctypes.cast(self._library[_ANCHOR], ctypes.c_void_p).value or 0
        words = ctypes.c_int64 * (int(self._places[-1]) + 1)
        self._memory = numpy.asarray(words.from_address(base - int(anchor, 16)))
        self._totals = self._memory[self._places]
        self._seen = numpy.zeros(len(self._places), numpy.uint8)

    @classmethod
    def of(
        cls, library: str | None, operator: OperatorName | None
    ) -> "Coverage | None":
        if not library or not operator or not shutil.which("nm"):
            return None
        symbols = subprocess.run(
            ["nm", "-S", library], capture_output=True, text=True, errors="replace"
        ).stdout
        # What the full C++ API registers as it loads would be registered twice.
        if not _COUNTERS.search(symbols) or "N5torch7Library" in symbols:
            return None
        coverage = cls(Path(library), symbols, operator)
        with coverage.standing_in() as has_kernel:
            return coverage if has_kernel else None

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[bool]:
        """Have the operator run the core that counts."""
        try:
            yield self._library.opsmith_coverage_begin(*self._name)
        finally:
            self._library.opsmith_coverage_end()

    def news(self) -> tuple[int, bool, bool]:
        """Since the last time: how many were taken, any a new number of times, any at last."""
        earlier, self._totals = self._totals, self._memory[self._places]
        (taken,) = (self._totals != earlier).nonzero()
        counts = self._totals[taken] - earlier[taken]
        marks = (1 << counts.clip(1, _MOST_TOLD_APART)).astype(numpy.uint8)
        is_new = (marks & ~self._seen[taken]).any()
        is_first = not self._seen[taken].all()
        self._seen[taken] |= marks
        return int(counts.sum()), bool(is_new), is_first

    @property
    def reader(self) -> list[str]:
        """The command that tells lines from counts."""
        return ["llvm-cov", "gcov"] if self._is_from_clang else ["gcov"]

    def unreached(self, kernel: Path, scratch: Path) -> dict[Path, list[int]] | None:
        """Return the lines that never ran, or None if the reader fails.

        Where there are other operators, only the kernel's own file is told.
        """
        os.environ["GCOV_PREFIX"] = str(scratch)
        self._library.opsmith_coverage_dump()
        self._memory[self._places] = self._totals
        is_alone = self._library.opsmith_coverage_kernels() == 1
        own = (f"{kernel.name}.gcda", f"{kernel.stem}_instances.cpp.gcda")
        reached: dict[tuple[Path, int], bool] = {}
        for counts in sorted(scratch.rglob("*.gcda")):
            if is_alone or counts.name in own:
                built = Path("/", counts.relative_to(scratch))
                for place, has_run in self._lines(counts, built):
                    reached[place] = reached.get(place, False) or has_run
        missed = sorted(
            (file, line)
            for (file, line), has_run in reached.items()
            if not has_run and (is_alone or file == kernel)
        )
        by_file = itertools.groupby(missed, key=lambda place: place[0])
        lines = {file: [line for _, line in places] for file, places in by_file}
        return lines if reached else None

    def _lines(
        self, counts: Path, built: Path
    ) -> Iterator[tuple[tuple[Path, int], bool]]:
        """``built`` is where the counts would lie in the build tree, beside their notes."""
        tree = next(p.parent for p in built.parents if p.name == "CMakeFiles")
        try:
            shutil.copy(built.with_suffix(".gcno"), counts.parent)
            command = [*self.reader, "--stdout", str(counts)]
            output = subprocess.run(command, cwd=tree, capture_output=True).stdout
        except OSError:
            return
        file = Path()
        for count, line, text in _GCOV_LINE.findall(os.fsdecode(output)):
            if line == "0" and text.startswith("Source:"):
                file = (tree / text.removeprefix("Source:")).resolve()
            elif count[0] not in "-=" and re.search(r"\w", text):
                yield (file, int(line)), count[0] != "#"
