"""A model's predictions as the entries of a hull."""

from typing import Any

import numpy as np

from hullward.crystals.formulas import reduced_formula
from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import Prototype
from hullward.screening.candidates import is_uncertain
from hullward.thermo.entries import PREDICTION, Entry
from hullward.thermo.scales import Conversion


def predicted_entries(
    model: Any, prototype: Prototype, axes: spaces.Axes, shift: Conversion, source: str
) -> list[Entry]:
    """One entry per distinct crystal among these fillings, on the scale that `shift` leads to."""
    # A model without the site symmetry gives one crystal several energies, and a screen takes the lowest.
    predicted = model.predict_all(axes)
    distinct = spaces.one_per_crystal(prototype, axes, predicted)
    fillings = spaces.fillings(axes, np.flatnonzero(distinct))
    energies = (predicted + shift.of_space(prototype, axes))[distinct].tolist()
    errors = (
        model.predict(fillings, return_std=True)[1].tolist()
        if is_uncertain(model)
        else [None] * len(energies)
    )
    return [
        Entry(
            reduced_formula(prototype.amounts(sites)),
            energy,
            PREDICTION,
            source,
            prototype.formula(sites),
            "",
            error,
        )
        for sites, energy, error in zip(fillings.tolist(), energies, errors, strict=True)
    ]
