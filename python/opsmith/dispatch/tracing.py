"""Record the kernels that real calls pass through."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from opsmith._upstream import dispatcher
from opsmith.dispatch import display
from opsmith.dispatch.names import operator_name
from opsmith.dispatch.precedence import resolve
from opsmith.dispatch.rows import AMBIGUOUS, FALLBACK, Step


@dataclass(repr=False)
class Trace:
    """The kernels that ran, in the order in which they started."""

    #: One for each kernel that was recorded.
    steps: list[Step] = field(default_factory=list)

    def keys(self, operator: object) -> list[str]:
        """List the keys that calls of one operator passed through."""
        name = operator_name(operator)
        return [step.entry.key for step in self.steps if step.operator == name]

    def __repr__(self) -> str:
        return display.trace_text(self.steps)

    def _repr_html_(self) -> str:
        return display.trace_html(self.steps)


class _Recorder:
    def __init__(self, only: set[str]) -> None:
        self.trace = Trace()
        self._only = only
        self._fallbacks = dispatcher.fallbacks()
        self._depths = [0]

    def enter(self, operator: str, key: str) -> str | None:
        entry = resolve(key, dispatcher.registrations(operator), self._fallbacks)
        wanted = not self._only or operator in self._only
        if wanted:
            self.trace.steps.append(Step(operator, entry, self._depths[-1]))
        self._depths.append(self._depths[-1] + wanted)
        if entry.source == AMBIGUOUS:
            return None
        return key if entry.source == FALLBACK else entry.source

    def leave(self) -> None:
        self._depths.pop()


@contextlib.contextmanager
def trace(*operators: object) -> Iterator[Trace]:
    """Record each kernel that this thread runs inside the ``with`` block.

    The calls run as usual, and the dispatcher is left as it was. If the block raises,
    the trace holds the steps up to the error.

    :param operators: The operators to record. The default is all of them.
    :raises UnknownName: An operator does not exist.
    """
    recorder = _Recorder(set(map(operator_name, operators)))
    with dispatcher.watching(recorder):
        yield recorder.trace
