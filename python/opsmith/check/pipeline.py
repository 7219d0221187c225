"""Each stage of a check and what it needs, and the processes that they run in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opsmith.project.description import Description

#: A stage's name, and that of its operator or of the model.
Step = tuple[str, str | None]

# The stages that share a process, since each uses what an earlier one found.
_LOADING, _IN_PYTORCH, _IN_EXECUTORCH, _ALONE = (
    "loading",
    "pytorch",
    "executorch",
    "alone",
)
_PRELOAD = "opsmith.check.process.preload"
_FOR_DELEGATING = "opsmith.model.preload:warm_up"


@dataclass(frozen=True)
class Spec:
    #: The stages that have to pass before its own result means anything.
    needs: tuple[str, ...] = ()
    #: The first two stages run none of the project's code, and so have no process.
    process: str = ""
    #: What the fork server does beforehand, once for all operators.
    preparation: tuple[str, ...] = ()
    is_for_model: bool = False


PIPELINE = {
    "toolchain": Spec(),
    "build": Spec(("toolchain",)),
    "load": Spec(("build",), _LOADING),
    "values": Spec(("load",), _IN_PYTORCH),
    "fake": Spec(("values",), _IN_PYTORCH, (f"{_PRELOAD}:for_fake",)),
    "gradients": Spec(("values",), _IN_PYTORCH),
    "compile": Spec(
        ("fake", "gradients"), _IN_PYTORCH, (f"{_PRELOAD}:for_compile",), True
    ),
    "export": Spec(("fake",), _IN_EXECUTORCH, (f"{_PRELOAD}:for_export",), True),
    "out-variant": Spec(
        ("export",), _IN_EXECUTORCH, (f"{_PRELOAD}:for_lowering",), True
    ),
    "executorch": Spec(("out-variant",), _IN_EXECUTORCH, (), True),
    "runner": Spec(("executorch",), _IN_EXECUTORCH, (), True),
    "search": Spec(("values",), _ALONE),
    "sanitizers": Spec(("values",), _ALONE),
    "arm": Spec(("values",), _ALONE),
    "cortex-m": Spec(("values",), _ALONE),
    "huge": Spec(("values",), _ALONE),
}
#: Those whose failing call is small enough to be made again.
CALLING_STAGES = ("values", "search")
#: Those that follow the others in a deep check.
DEEP_STAGES = tuple(name for name, spec in PIPELINE.items() if spec.process == _ALONE)
#: Every other stage, in order.
STAGES = tuple(name for name in PIPELINE if name not in DEEP_STAGES)


@dataclass(frozen=True)
class Job:
    """The work of one process, which is also what a later check can reuse."""

    process: str
    subjects: tuple[Description, ...]
    stages: tuple[str, ...]

    @property
    def name(self) -> str:
        return " ".join([self.process, *(subject.name for subject in self.subjects)])

    @property
    def steps(self) -> list[Step]:
        return [(stage, one.name) for stage in self.stages for one in self.subjects]

    @property
    def preparation(self) -> list[str]:
        own = (step for stage in self.stages for step in PIPELINE[stage].preparation)
        lowers_model = self.subjects[0].is_model and "out-variant" in self.stages
        return [f"{_PRELOAD}:for_all", *own, *[_FOR_DELEGATING] * lowers_model]

    @property
    def is_deep(self) -> bool:
        return self.process == _ALONE

    @property
    def calls_executorch(self) -> bool:
        """Whether the ExecuTorch libraries matter. A generated one holds only its kernels."""
        return (
            self.process in (_LOADING, _IN_EXECUTORCH) or not self.subjects[0].bound_as
        )


def with_prerequisites(stages: Iterable[str]) -> list[str]:
    wanted = set(stages)
    for name in reversed(PIPELINE):
        wanted.update(PIPELINE[name].needs if name in wanted else ())
    return [name for name in PIPELINE if name in wanted]


def steps(stages: Sequence[str], subjects: Sequence[Description]) -> list[Step]:
    """Take every operator through a stage before the next, and the model after them all."""
    operators = [one.name for one in subjects if not one.is_model]
    models = [one.name for one in subjects if one.is_model]
    usual = [stage for stage in stages if stage in STAGES and PIPELINE[stage].process]
    return [
        *((stage, None) for stage in stages if not PIPELINE[stage].process),
        *((stage, name) for stage in usual for name in operators),
        *((s, name) for s in usual for name in models if PIPELINE[s].is_for_model),
        *((s, name) for s in stages if s in DEEP_STAGES for name in operators),
    ]


def jobs(order: Sequence[Step], subjects: Sequence[Description]) -> list[Job]:
    """Group the steps that apply. An operator's own process keeps its memory apart too."""
    by_name = {one.name: one for one in subjects}
    groups: dict[tuple[str, str], tuple[dict[str, None], dict[str, None]]] = {}
    for stage, name in order:
        if name and not why_inapplicable(stage, by_name[name]):
            process = PIPELINE[stage].process
            key = (process, "" if process == _LOADING else name)
            names, stages = groups.setdefault(key, ({}, {}))
            names[name] = stages[stage] = None
    return [
        Job(process, tuple(by_name[name] for name in names), tuple(stages))
        for (process, _), (names, stages) in groups.items()
    ]


def why_inapplicable(stage: str, subject: Description) -> str:
    """Give the reason, if the description alone shows that a stage does not apply."""
    if subject.twin and stage in ("fake", "gradients", "compile"):
        return "PyTorch has its own"
    if stage in DEEP_STAGES or stage in ("load", "values"):
        return ""
    if subject.eager_only or stage not in STAGES[STAGES.index("out-variant") :]:
        return subject.eager_only
    if subject.torch_only:
        return subject.torch_only
    if stage == "runner":
        return "" if subject.runner else "no runner in opsmith.toml"
    return "" if subject.executorch else "no ExecuTorch library in opsmith.toml"
