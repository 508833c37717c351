"""The figures of a stored screen."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from hullward.db.screens import ScreenView, stored_curves
from hullward.plots import models, trends


def screen_figures(view: ScreenView) -> dict[str, Callable[[], Figure]]:
    """A function that draws it, for each figure that this screen has."""
    training, (values, arrays) = view.training, view.analysis
    prototype, held_out = training.prototype, np.isfinite(view.model.held_out_)
    figures: dict[str, Callable[[], Figure]] = {
        "map": lambda: trends.crystal_map(prototype, view.axes, view.predicted, values["element_order"]),
        "contributions": lambda: trends.contributions(prototype, arrays),
        "lowest": lambda: trends.lowest(prototype, arrays, training.by_sites),
        "lptos": lambda: trends.lptos(arrays, values["lowest_by_lptos"]),
    }
    if len(prototype.sites) > 1:
        figures["pairs"] = lambda: trends.pairs(prototype, arrays)
    if held_out.any():
        figures["parity"] = lambda: models.parity(training.energies[held_out], view.model.held_out_[held_out])
    if curves := stored_curves():
        figures["learning_curves"] = lambda: models.learning_curves(curves)
    return figures
