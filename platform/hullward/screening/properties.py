"""Further columns of a table, such as a band gap: their models, and conditions on them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import Prototype
from hullward.errors import InputError
from hullward.io.tables import parse_number


@dataclass(frozen=True)
class Property:
    """A column, and the `SiteGP` that was fitted to its values. All numbers are in the column's own unit."""

    name: str
    model: Any

    def _possible(self, predicted: np.ndarray) -> np.ndarray:
        """A column with no negative value, such as a gap, gets no negative prediction."""
        return np.maximum(predicted, 0) if self.model.y_.min() >= 0 else predicted

    def errors(self) -> dict[str, float]:
        """On held-out compositions, as a `Model` stores them."""
        return held_out_errors(self._possible(self.model.held_out_), self.model.y_)

    def over(self, prototype: Prototype, axes: spaces.Axes) -> np.ndarray:
        """The table's value, or else the prediction, with one axis per site."""
        values = self._possible(self.model.predict_all(axes))
        for permutation in prototype.symmetry:
            flat = spaces.flat_indices(axes, self.model.crystals_[:, permutation])
            values.flat[flat[flat >= 0]] = self.model.y_[flat >= 0]
        return values

    def describe(self, prototype: Prototype, fillings: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
        """For each crystal the `name`, the `value` and its `uncertainty`, which is 0 for one of the table."""
        given = dict(zip(map(prototype.canonical, self.model.crystals_), self.model.y_.tolist(), strict=True))
        means, deviations = self.model.predict(np.array(fillings), return_std=True)
        crystals = map(prototype.canonical, fillings)
        return [
            {
                "name": self.name,
                "value": given.get(crystal, mean),
                "uncertainty": (crystal not in given) * std,
            }
            for crystal, mean, std in zip(
                crystals, self._possible(means).tolist(), deviations.tolist(), strict=True
            )
        ]


def held_out_errors(predicted: np.ndarray, values: np.ndarray) -> dict[str, float]:
    """`n_held_out`, `mae` and `rmse` of the predictions that are not NaN."""
    misses = np.abs(predicted - values)[np.isfinite(predicted)]
    if not len(misses):
        return {"n_held_out": 0}
    return {
        "n_held_out": len(misses),
        "mae": float(misses.mean()),
        "rmse": float(np.sqrt(np.mean(misses**2))),
    }


def parse_condition(text: str) -> dict[str, Any]:
    """`gap > 1.5` or `gap <= 3` as its `column`, and its `low` or `high` end. The end itself passes."""
    if not (parts := re.fullmatch(r"\s*([^<>=]*[^<>=\s])\s*([<>])=?([^<>=]+)", text)):
        raise InputError(f"write the condition {text!r} as a column, < or >, and a number, such as 'gap>1.5'")
    return {"column": parts[1], "low" if parts[2] == ">" else "high": parse_number(parts[3].strip())}


def meets(
    properties: Sequence[Property],
    conditions: Iterable[Mapping[str, Any]],
    prototype: Prototype,
    axes: spaces.Axes,
) -> np.ndarray | bool:
    """True at the fillings that meet all the conditions."""
    wanted: np.ndarray | bool = True
    for condition in conditions:
        values = next(each for each in properties if each.name == condition["column"]).over(prototype, axes)
        wanted = (
            wanted & (condition.get("low", -math.inf) <= values) & (values <= condition.get("high", math.inf))
        )
    return wanted
