"""Draw a partitioned graph from top to bottom."""

from collections import defaultdict
from collections.abc import Sequence

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from opsmith.delegate.placement import Placement

_CPU = "#e4e4e4"
_PARTITIONS = (
    "#9ecae9",
    "#ffbf79",
    "#a5d99a",
    "#d9b5e3",
    "#f7e581",
    "#ffb3b0",
    "#93d8d0",
)


def draw(placements: Sequence[Placement], axes: Axes | None) -> None:
    places = _places(placements)
    rows = 1 - min((y for _, y in places.values()), default=0)
    reach = max((abs(x) for x, _ in places.values()), default=0) + 0.6
    if axes is None:
        size = (max(4, 2.4 * reach), 0.3 + 0.3 * rows)
        axes = plt.subplots(figsize=size, layout="constrained")[1]
    axes.set(xlim=(-reach, reach), ylim=(0.4 - rows, 0.6))
    axes.set_axis_off()

    for placement in placements:
        number = placement.partition
        colour = _PARTITIONS[(number - 1) % len(_PARTITIONS)] if number else _CPU
        label = placement.operator.rpartition("::")[2].partition(".")[0].strip("_")
        axes.text(
            *places[placement.node],
            f"{label} ({number})" if number else label,
            ha="center",
            va="center",
            fontsize=9,
            bbox={
                "boxstyle": "round,pad=0.25",
                "fc": colour,
                "ec": "#57606a",
                "lw": 0.6,
            },
        )
        for source in placement.inputs:
            start, end = places[source], places[placement.node]
            bend = min(0.6, 1.3 / (start[1] - end[1]) ** 0.5) * (start[1] - end[1] > 1)
            axes.add_patch(
                FancyArrowPatch(
                    start,
                    end,
                    arrowstyle="-",
                    connectionstyle=f"arc3,rad={bend if start[0] <= end[0] else -bend}",
                    color="#57606a",
                    linewidth=0.8,
                )
            )


def _places(placements: Sequence[Placement]) -> dict[str, tuple[float, float]]:
    """Put each node one row below its lowest input."""
    depths: dict[str, int] = {}
    rows = defaultdict(list)
    for placement in placements:
        depth = max((depths[source] + 1 for source in placement.inputs), default=0)
        depths[placement.node] = depth
        rows[depth].append(placement.node)
    return {
        node: (column - (len(row) - 1) / 2, -depth)
        for depth, row in rows.items()
        for column, node in enumerate(row)
    }
