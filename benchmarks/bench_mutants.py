"""Count the wrong kernels that ordinary tests, `opsmith check` and `--deep` each catch.

Give words to try only the mutants whose folder, kernel, kind or description has one of them.
"""

import importlib
import itertools
import multiprocessing
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import results
import torch
from mutants import HELD_OUT, TUNED, Mutant, mutants_in, write_project

from opsmith.build import build_project
from opsmith.check import Checker

SECONDS = 30


@dataclass(frozen=True)
class Verdicts:
    fails_ordinary_tests: bool
    fails_check: bool
    fails_deep: bool
    is_misnamed: bool


def ordinary_tests(folder: Path, library: Path, name: str) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    torch.ops.load_library(library)
    sys.path.insert(0, str(folder))
    module = importlib.import_module(f"lab_ops.operators.{name}")
    operator = getattr(torch.ops.lab_ops, name).default
    torch.manual_seed(0)
    for sample in module.samples():
        torch.testing.assert_close(operator(*sample), module.reference(*sample))
        torch.library.opcheck(operator, sample)


def fails_ordinary_tests(folder: Path, name: str) -> bool:
    library = build_project(folder, targets=["lab_ops_torch"]).path("lab_ops_torch")
    fork = multiprocessing.get_context("fork")
    process = fork.Process(target=ordinary_tests, args=(folder, library, name))
    process.start()
    process.join(SECONDS)
    process.kill()
    process.join()
    return process.exitcode != 0


def verdicts(checker: Checker, folder: Path, mutant: Mutant) -> Verdicts:
    (folder / "core" / mutant.file.name).write_text(mutant.source())
    # The stages between values and the deep ones are about the glue.
    options = {"operator": mutant.operator, "until": "values", "timeout": SECONDS}
    report = checker.check(folder, **options)
    assert report.ok or report.failure.name != "build", f"{mutant.what}: {report}"
    is_missed = report.ok and mutant.cause
    deep = checker.check(folder, deep=True, **options) if is_missed else report
    finding = deep.failure and deep.failure.finding
    said = (
        f"{deep.failure.name}, {finding.entry}: {finding.cause}"
        if finding
        else "passes"
    )
    print(f"{mutant.operator}, {mutant.what}\n    {said}", file=sys.stderr)
    return Verdicts(
        fails_ordinary_tests(folder, mutant.operator),
        not report.ok,
        not deep.ok,
        bool(finding and mutant.is_misnamed_by(finding)),
    )


def summarize(title: str, found: dict[Mutant, Verdicts]) -> results.Rows:
    wrong = [each for mutant, each in found.items() if mutant.cause]
    right = [each for mutant, each in found.items() if not mutant.cause]

    def counts(group: list[Verdicts], *fields: str) -> list[str]:
        return [str(sum(getattr(each, name) for each in group)) for name in fields]

    return [
        [title, "Ordinary tests", "`check`", "`--deep`"],
        [
            f"Mistakes caught, of {len(wrong)}",
            *counts(wrong, "fails_ordinary_tests", "fails_check", "fails_deep"),
        ],
        ["Of those, with a wrong cause or file", "", "", *counts(wrong, "is_misnamed")],
        [
            f"Right kernels that fail, of {len(right)}",
            *counts(right, "fails_ordinary_tests", "fails_check"),
            "not run",
        ],
    ]


def main(scratch: Path, words: list[str]) -> None:
    importlib.import_module("torch.testing._internal.optests")  # Once, for all forks.
    found: dict[Mutant, Verdicts] = {}
    chosen = [
        mutant
        for mutant in (*mutants_in(TUNED), *mutants_in(HELD_OUT))
        for text in [
            f"{mutant.file.parent.name} {mutant.operator} {mutant.kind} {mutant.what}"
        ]
        if not words or any(word in text for word in words)
    ]
    with Checker() as checker:
        for kernel, mutants in itertools.groupby(chosen, lambda mutant: mutant.file):
            folder = write_project(scratch / kernel.stem, kernel)
            for mutant in (Mutant(kernel, "as it is", ()), *mutants):
                found[mutant] = verdicts(checker, folder, mutant)
    tuned, held_out = (
        summarize(title, {m: v for m, v in found.items() if m.file.parent == kernels})
        for title, kernels in (("Tuned on", TUNED), ("Held-out kernels", HELD_OUT))
    )
    if words in ([], [HELD_OUT.name]):
        results.save("mutants", held_out, arguments=HELD_OUT.name)
    else:
        results.show(held_out)
    if any(mutant.file.parent == TUNED for mutant in found):
        results.show(tuned)
    for mutant, each in found.items():
        if each.fails_check != bool(mutant.cause) or each.is_misnamed:
            print(f"{mutant.operator}, {mutant.what}: {each}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), sys.argv[1:])
