"""Find where a program's time goes, from ExecuTorch's own record of each instruction."""

import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from opsmith._upstream.executorch import instruction_seconds
from opsmith.bench.results import Part, Profile, Timing
from opsmith.bench.timing import interleaved
from opsmith.gaps.judging import as_shipped
from opsmith.model import quantization
from opsmith.model.attempt import Program, child, given_to
from opsmith.model.delegation import Instruction
from opsmith.model.files import ModelError, Request
from opsmith.model.loading import Runtime
from opsmith.model.results import Verdict
from opsmith.system.children import Died
from opsmith.system.processes import describe_exit

_RECORDED_SECONDS = 1
_FEWEST_CALLS, _MOST_CALLS = 5, 25
# These move data or convert it, and say little about which partition is meant.
_MINOR = ("_copy", "dim_order", *quantization.NAMESPACES)


def profile_model(
    request: Request, on_step: Callable[[str], None]
) -> tuple[Verdict, Profile | None]:
    runtime = Runtime(request.libraries, request.imports)
    verdict, examination = as_shipped(request, runtime, on_step)
    if not examination or not (right := examination.right) or not right.program:
        return verdict, None
    on_step("Timing it")
    program, inputs = right.program, right.trials[0].inputs

    def measured() -> Profile:
        (whole,) = interleaved([caller(program, inputs)])
        return profile(program, inputs, whole)

    try:
        with child(measured) as measuring:
            return verdict, measuring.result()
    except Died as died:
        raise ModelError(f"Timing the model {describe_exit(died.status)}.") from None


def caller(program: Program, inputs: Sequence[Any]) -> Callable[[], object]:
    return _loaded(program, inputs, is_recorded=False)[1]


def profile(program: Program, inputs: Sequence[Any], whole: Timing) -> Profile:
    """:param whole: The time of a call, which recording would add to."""
    loaded, call = _loaded(program, inputs, is_recorded=True)
    count = min(max(int(_RECORDED_SECONDS / whole.median), _FEWEST_CALLS), _MOST_CALLS)
    for _ in range(count + 1):
        call()
    with tempfile.TemporaryDirectory() as name:
        record = Path(name, "etdump")
        loaded.write_etdump_result_to_file(str(record), str(Path(name, "tensors")))
        calls = instruction_seconds(record.read_bytes())[1:]  # The first is cold.
    alike: dict[object, list[tuple[Instruction, float]]] = defaultdict(list)
    for number in sorted({number for each in calls for number in each}):
        seconds = statistics.median(each.get(number, 0) for each in calls)
        own = program.instructions.get(number, Instruction("sizes and branches", ()))
        lines = tuple((name, place.rpartition(", ")[2]) for name, place in own.calls)
        alike[own.name, lines].append((own, seconds))
    total = sum(seconds for group in alike.values() for _, seconds in group)
    parts = (_part(group, total) for group in alike.values())
    return Profile(
        whole, tuple(sorted(parts, key=lambda part: -part.seconds)), program.delegation
    )


def _part(group: list[tuple[Instruction, float]], total: float) -> Part:
    first, seconds = group[0][0], sum(seconds for _, seconds in group)
    calls = [call for own, _ in group for call in own.calls]
    major = [call for call in calls if not any(word in call[0] for word in _MINOR)]
    inside = Counter(name for name, _ in first.calls) if first.is_partition else {}
    return Part(
        first.name,
        len(group),
        seconds,
        seconds / (total or 1),
        tuple(dict.fromkeys(place for _, place in major or calls)),
        dict(sorted(inside.items(), key=lambda c: any(w in c[0] for w in _MINOR))),
    )


def _loaded(
    program: Program, inputs: Sequence[Any], is_recorded: bool
) -> tuple[Any, Callable[[], object]]:
    from executorch.runtime import Runtime

    if any(
        name.startswith("quantized_decomposed") for name in program.method.operators
    ):
        import executorch.kernels.quantized  # noqa: F401
    loaded = Runtime.get().load_program(program.data, enable_etdump=is_recorded)
    method, given = loaded.load_method("forward"), given_to(program.method, inputs)
    return loaded, lambda: (
        loaded,
        method.execute(given),
    )  # It owns the method's memory.
