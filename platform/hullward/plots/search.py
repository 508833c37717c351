"""The ladder of a formula's forms."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from hullward.plots.style import COLOURS, literal, new_figure


def ladder_figure(rows: Sequence[Mapping[str, Any]]) -> Figure:
    """A rung for each form at its height above the lowest, over its space group and times found."""
    figure, axes = new_figure(7.0, 3.0)
    for colour, source in zip(COLOURS, sorted({row["source"] for row in rows}), strict=False):
        places = [place for place, row in enumerate(rows) if row["source"] == source]
        heights = [1000 * rows[place]["e_above_lowest"] for place in places]
        lows, highs = ([place + side for place in places] for side in (-0.4, 0.4))
        axes.hlines(heights, lows, highs, colour, linewidth=3, label=literal(source))
    names = [f"{row['space_group'].replace('_', '')} ×{row['times_found']}" for row in rows]
    axes.set_xticks(range(len(rows)), names, rotation=60, ha="right", rotation_mode="anchor")
    axes.set(xlim=(-0.7, max(len(rows), 8) - 0.3), ylabel="Above the lowest form (meV/atom)")
    axes.set_xlabel("Space group, and how often the form was found")
    axes.legend(frameon=False, fontsize=8, loc="upper left")
    return figure
