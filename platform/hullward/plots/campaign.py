"""A campaign's page."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hullward.plots.page import render_page
from hullward.plots.style import new_figure, to_png


def progress_figure(status: dict[str, Any]) -> Figure:
    """Finds against their cost, and the model's error by round."""
    figure, (left, right) = new_figure(7, 2.9, columns=2)
    rounds = status["rounds"]
    cost, title = ("core_hours", "Core hours") if status["core_hours"] else ("labels", "Labels")
    left.plot(
        [0, *(row[cost] for row in rounds)], [0, *(row["finds"] for row in rounds)], marker="o", markersize=3
    )
    top = max(status["finds"], 1)
    left.set(xlabel=title, ylabel="Finds", ylim=(-0.03 * top, 1.05 * top))
    fitted = [row for row in rounds if row["error"] is not None]
    worst = max((row["error"] for row in fitted), default=0)
    right.plot([row["round"] for row in fitted], [row["error"] for row in fitted], marker="o", markersize=3)
    right.set(xlabel="Round", ylabel="Held-out MAE (eV/atom)", ylim=(0, 1.1 * worst or 1))
    for axis in (left.yaxis, right.xaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def campaign_page(status: dict[str, Any]) -> str:
    return render_page("campaign.html", s=status, figure=to_png(progress_figure(status)))
