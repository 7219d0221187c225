"""Where each node of a program runs, and why."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from opsmith.delegate.placement import Placement

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Report:
    """The decisions about a whole graph. Print it for a summary with the reasons."""

    #: One for each call in the graph, in order.
    placements: tuple[Placement, ...] = ()

    @property
    def partitions(self) -> int:
        """How many partitions there are."""
        return len({placement.partition for placement in self.placements} - {None})

    @property
    def left_on_cpu(self) -> tuple[Placement, ...]:
        """The placements of the nodes that were not delegated."""
        return tuple(p for p in self.placements if p.partition is None)

    def draw(self, axes: "Axes | None" = None) -> None:
        """Draw the graph with matplotlib: the CPU in grey, a colour for each partition."""
        # Only drawing needs matplotlib.
        from opsmith.delegate.drawing import draw

        draw(self.placements, axes)

    def __str__(self) -> str:
        total, left = len(self.placements), self.left_on_cpu
        plural = "" if self.partitions == 1 else "s"
        lines = [
            f"{total - len(left)} of {total} nodes in {self.partitions} partition{plural}"
        ]
        for (operator, reason), count in Counter(
            (p.operator, p.reason) for p in left
        ).items():
            lines.append(f"  {count} × {operator}: {reason}")
        return "\n".join(lines)
