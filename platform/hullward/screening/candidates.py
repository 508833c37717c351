"""What a screen says about one crystal: its energies, its place against the hull, and its row in a table."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hullward.crystals.formulas import conventional_formula
from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import Prototype
from hullward.screening.funnel import Funnel, rank_by_probability, stable_probability, total_uncertainty
from hullward.screening.known import undercuts
from hullward.screening.oxidation import lptos
from hullward.screening.training import TrainingSet
from hullward.thermo.distances import NO_REFERENCE, as_mixture
from hullward.thermo.entries import LABEL, PREDICTION, REFERENCE, Entry
from hullward.thermo.hull import Hull
from hullward.thermo.scales import conversion

if TYPE_CHECKING:
    from hullward.surrogate import SiteModel

COLUMNS = (
    *("formula", "e_form", "e_form_labels", "e_above_hull", "uncertainty", "p_stable"),
    *("status", "labelled", "known", "lptos", "decomposition"),
    *("source", "e_decomposition", "e_form_reference_scale", "e_above_reference_hull", "e_form_known"),
)

Fields = dict[str, Any]


def is_uncertain(model: "SiteModel") -> bool:
    """Whether the model knows its own error."""
    return hasattr(model, "approximate_std_all")


@dataclass(frozen=True)
class Judge:
    """A fitted model and its labels, held against a reference's hull. `max_hull` is in eV/atom."""

    training: TrainingSet
    model: Any
    hull: Hull
    max_hull: float = 0.0

    def std(self, sites: np.ndarray) -> np.ndarray:
        """The model's standard deviation (eV/atom) for each of the fillings (n, sites)."""
        return self.model.predict(sites, return_std=True)[1] if len(sites) else np.empty(0)

    def describe(self, fillings: Sequence[Sequence[str]]) -> list[Fields]:
        """The fields of any crystals of the prototype."""
        if not len(fillings):
            return []
        prototype, sites = self.training.prototype, np.array(fillings)
        labels = np.array([self.training.by_sites.get(prototype.canonical(s), np.nan) for s in fillings])
        labelled, to_reference = ~np.isnan(labels), conversion(self.training.scale, self.hull.scale)
        energies = np.where(labelled, labels, self.model.predict(sites))
        shifts = [to_reference.of_sites(prototype, filling) for filling in fillings]
        return list(
            map(self._fields, sites, energies, shifts, self._uncertainties(sites, labelled), labelled)
        )

    def listed(self, funnel: Funnel, top: int) -> Iterator[Fields]:
        """The fields of the best `top` crystals in order, and then of as many with no reference."""
        sigma: list[float | None]
        if is_uncertain(self.model):
            rough = self.model.approximate_std_all(funnel.axes)
            best, exact = rank_by_probability(funnel, funnel.ranked, top, rough, self.std)
            sigma = exact.tolist()
        else:
            best = spaces.lowest(funnel.e_above_hull, funnel.ranked, top)
            sigma = [None] * len(best)
        apart = spaces.lowest(funnel.e_form_labels, funnel.uncompared, top)
        sigma += self._uncertainties(spaces.fillings(funnel.axes, apart), funnel.labelled.flat[apart])
        flat = np.concatenate([best, apart])
        values = funnel.e_form_labels.flat[flat], funnel.shift.flat[flat], sigma, funnel.labelled.flat[flat]
        return map(self._fields, spaces.fillings(funnel.axes, flat), *values)

    def _uncertainties(self, sites: np.ndarray, labelled: np.ndarray) -> list[float | None]:
        if not is_uncertain(self.model):
            return [None] * len(sites)
        return list(total_uncertainty(self.std(sites), labelled, self.training.scale_error).tolist())

    def _fields(
        self, sites: Sequence[str], energy: float, shift: float, uncertainty: float | None, labelled: bool
    ) -> Fields:
        """`energy` is on the labels' scale. `shift` takes it to the reference's, unless it is NaN."""
        prototype = self.training.prototype
        formula, ours = prototype.formula(sites), float(energy + shift)
        placed = self.hull.place(Entry(formula, ours, PREDICTION))
        known = self.hull.lookup(prototype.amounts(sites)) if math.isnan(ours) else placed.e_form_known
        fields = {
            "prototype": prototype.name,
            "sites": list(map(str, sites)),
            "source": LABEL if labelled else PREDICTION,
            "e_form_labels": float(energy),
            "e_form_reference_scale": placed.e_form_reference_scale,
            "e_above_reference_hull": placed.e_above_reference_hull,
            "e_form_known": known,
            "labelled": bool(labelled),
            "known": known is not None,
            "lptos": lptos(prototype, [[symbol] for symbol in sites]).item(),
        }
        if known is not None and placed.status != NO_REFERENCE and not undercuts(ours, labelled, known):
            placed, fields["source"] = self.hull.place(Entry(formula, known)), REFERENCE
            uncertainty = uncertainty and 0.0
        fields |= {"status": placed.status, "uncertainty": uncertainty}
        if placed.e_above_hull is not None and placed.products:
            fields |= {
                "e_form": placed.e_form_reference_scale,
                "e_above_hull": placed.e_above_hull,
                "e_decomposition": placed.e_decomposition,
                "products": list(map(conventional_formula, placed.products)),
                "product_fractions": list(placed.products.values()),
            }
            if uncertainty is not None:
                fields["p_stable"] = stable_probability(placed.e_above_hull - self.max_hull, uncertainty)
        return {name: value for name, value in fields.items() if value is not None}


def candidate_row(prototype: Prototype, candidate: Mapping[str, Any]) -> Fields:
    """The candidate as users see it: a column per site, and the formula in site order."""
    products = zip(candidate.get("products", ()), candidate.get("product_fractions", ()), strict=True)
    return {
        **dict.fromkeys(COLUMNS),
        **candidate,
        **dict(zip(prototype.sites, candidate["sites"], strict=True)),
        "formula": prototype.formula(candidate["sites"]),
        "decomposition": as_mixture(dict(products)),
    }
