"""Lower a model, run it and compare it with PyTorch, each in a process that may die."""

import contextlib
import dataclasses
import gc
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from opsmith._upstream.hastening import hasten_export
from opsmith.model.comparing import Difference, as_reals, difference
from opsmith.model.delegation import Instruction, delegation_of, instructions_of
from opsmith.model.files import ModelError, OutOfMemory
from opsmith.model.messages import cause_of, is_out_of_memory, native_lines
from opsmith.model.places import Places
from opsmith.model.recipe.widening import narrow_sums
from opsmith.model.reference import Reference
from opsmith.model.results import Delegation, FaultKind
from opsmith.model.trials import Trial, laid_out, running_order, trials_of
from opsmith.pte.needs import compare_with_runtime
from opsmith.pte.reading import Method, methods_of
from opsmith.system.children import Child, Died
from opsmith.system.processes import describe_exit

T = TypeVar("T")
Lower = Callable[[torch.export.ExportedProgram], Any]


class NotLowered(Exception):
    """Its message is the cause."""


@dataclass(frozen=True)
class Limits:
    tolerance: float
    #: Seconds for each lowering, and for each run.
    timeout: float


@dataclass(frozen=True)
class Program:
    data: bytes
    method: Method
    delegation: Delegation
    instructions: dict[int, Instruction]
    #: The operators whose kernels add up in 16 bits.
    narrow_sums: list[str]


@dataclass(frozen=True)
class Failure:
    kind: FaultKind
    #: A sentence.
    problem: str
    symptom: str = ""
    difference: Difference | None = None


@dataclass
class Attempt:
    """As far as it got."""

    failure: Failure | None = None
    program: Program | None = None
    trials: list[Trial] = dataclasses.field(default_factory=list)
    #: The program's, for each trial.
    results: list[list[Any]] = dataclasses.field(default_factory=list)


def attempt(
    reference: Reference,
    lower: Lower,
    limits: Limits,
    calls: Sequence[list[Any]] = (),
    on_step: Callable[[str], None] = lambda _: None,
) -> Attempt:
    """Take a model the whole way. PyTorch computes its results during the lowering."""
    done, exported = Attempt(), reference.exported
    with (
        child(lambda: _lowered(exported, lower), limits.timeout) as lowering,
        child(lambda: trials_of(reference, calls), limits.timeout) as in_pytorch,
    ):
        try:
            done.trials = in_pytorch.result()
        except Died as died:
            failure = _death(died, "Running it in PyTorch", limits)
            if not died.timed_out:
                raise ModelError(f"{failure.problem}\n{died.log}".strip()) from None
            return Attempt(failure)
        try:
            lowered = lowering.result()
        except Died as died:
            lowered = _death(died, "Lowering", limits)
    if isinstance(lowered, Failure):
        done.failure = lowered
        return done
    done.program = lowered
    on_step("Running it")
    ran = run(lowered.data, lowered.method, done.trials, limits)
    if isinstance(ran, Failure):
        done.failure = ran
    else:
        done.results, done.failure = ran, judged(reference, done.trials, ran, limits)
    if done.failure and _needs_other_calls(reference, done, limits):
        problem = f"{done.failure.problem} That happens only after another size."
        done.failure = dataclasses.replace(done.failure, problem=problem)
    return done


def lowered_apart(exported: torch.export.ExportedProgram, lower: Lower) -> Program:
    """Lower in a fork, so that nothing which it changes reaches the reference."""
    try:
        with child(lambda: program_of(lower(exported), exported)) as lowering:
            return lowering.result()
    except OutOfMemory:
        raise
    except Exception as error:
        raise NotLowered(cause_of(error)) from None


def judged(
    reference: Reference, trials: list[Trial], results: list[list[Any]], limits: Limits
) -> Failure | None:
    if reference.is_random:
        return None
    found = difference(reference, trials, results, limits.tolerance)
    if not found or (found.is_rounding and found.is_slight):
        return None
    problem = f"On {trials[found.call].label}, {found.words}."
    return Failure("value", problem, difference=found)


def run(
    data: bytes, method: Method, trials: Sequence[Trial], limits: Limits
) -> list[list[Any]] | Failure:
    """Return the results of each trial, from one loaded method."""
    with child(lambda: _results(data, method, trials), limits.timeout) as running:
        try:
            results = running.result()
        except Died as died:
            return _death(died, "Running it in ExecuTorch", limits)
        if isinstance(results, Failure):
            symptom = f"{native_lines(running.log)}\n{results.symptom}".strip()
            return dataclasses.replace(results, symptom=symptom)
    return results


@contextlib.contextmanager
def child(function: Callable[[], T], timeout: float = 0) -> Iterator[Child[T]]:
    def quietly() -> T:
        torch.set_num_threads(1)  # A thread pool does not survive a fork.
        warnings.simplefilter("ignore")
        hasten_export()
        gc.set_threshold(100_000)  # Tracing makes many objects, and frees few.
        return function()

    try:
        with Child(quietly, timeout) as started:
            yield started
    except MemoryError:
        raise OutOfMemory from None


def given_to(method: Method, inputs: Sequence[Any]) -> list[Any]:
    """Copy inputs into the layouts that the program declares."""

    def given(tensor: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
        return laid_out(
            as_reals(tensor) if len(order) > tensor.dim() else tensor, order
        )

    return [
        given(value, declared.dim_order or ()) if torch.is_tensor(value) else value
        for value, declared in zip(inputs, method.inputs, strict=True)
    ]


def program_of(lowered: Any, exported: torch.export.ExportedProgram) -> Program:
    places = Places(exported)
    return Program(
        bytes(lowered.buffer),
        methods_of(lowered.executorch_program)["forward"],
        delegation_of(lowered, places),
        instructions_of(lowered, places),
        narrow_sums(lowered.exported_program().graph_module),
    )


def _needs_other_calls(reference: Reference, done: Attempt, limits: Limits) -> bool:
    """Tell whether the call at fault is right when it is a loaded program's first."""
    assert done.failure and done.program
    found, order = done.failure.difference, running_order(done.trials)
    if not found or found.is_rounding or found.call == order[0]:
        return False
    alone = done.trials[found.call : found.call + 1]
    if any(trial.has_effect for trial in done.trials):
        return False
    ran = run(done.program.data, done.program.method, alone, limits)
    return not isinstance(ran, Failure) and not judged(reference, alone, ran, limits)


def _lowered(exported: torch.export.ExportedProgram, lower: Lower) -> Program | Failure:
    try:
        lowered = lower(exported)
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError from None
        return Failure("lowering", "Lowering fails.", cause_of(error))
    return program_of(lowered, exported)


def _results(
    data: bytes, method: Method, trials: Sequence[Trial]
) -> list[list[Any]] | Failure:
    from executorch.runtime import Runtime

    if any(name.startswith("quantized_decomposed") for name in method.operators):
        import executorch.kernels.quantized  # noqa: F401
    if missing := compare_with_runtime({method.name: method}).missing_kernels:
        return Failure("kernel", f"The runtime has no kernel {', '.join(missing)}.")
    problem, results = "The runtime cannot load the program.", {}
    try:
        program = Runtime.get().load_program(data)
        loaded = program.load_method(method.name)
        for at in running_order(trials):
            problem = f"The runtime refuses {trials[at].label}."
            inputs = given_to(method, trials[at].inputs)
            outputs = loaded.execute(inputs)
            results[at] = [o.clone() if torch.is_tensor(o) else o for o in outputs]
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError from None
        return Failure("refusal", problem, cause_of(error))
    return [results[at] for at in range(len(trials))]


def _death(died: Died, doing: str, limits: Limits) -> Failure:
    if died.timed_out:
        return Failure("timeout", f"{doing} took more than {limits.timeout:g} s.")
    if died.status == -signal.SIGKILL:  # As Linux ends a process when memory is short.
        raise OutOfMemory
    return Failure(
        "crash", f"{doing} {describe_exit(died.status)}.", native_lines(died.log)
    )
