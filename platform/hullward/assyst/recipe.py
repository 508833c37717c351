"""The checked settings of a run, which `hullward assyst` and a campaign's file share."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from ase import Atoms
from pydantic import BaseModel, Field, model_validator

from hullward.assyst.settings import Count, Parameters, Weight
from hullward.crystals.formulas import parse_element, parse_elements
from hullward.crystals.random import generation
from hullward.crystals.random.filters import GeometryFilter, hard_radii
from hullward.crystals.random.perturbations import Perturbations
from hullward.errors import InputError
from hullward.mtp import Loss
from hullward.mtp.fitting.fit import check_settings
from hullward.thermo.simplex import MAX_ELEMENTS
from hullward.toml_files import validated

MAX_CRYSTALS = 2_000_000
_CHOSEN = ("level", "cutoff", "force_weight", "stress_weight", "robust")


class Made(NamedTuple):
    """A structure, the step that made it, the id of its parent, and whatever repeats the step."""

    atoms: Atoms
    step: str
    parent: str | None = None
    details: Mapping[str, Any] = {}


class Recipe(BaseModel, Parameters, extra="forbid", allow_inf_nan=False, frozen=True):
    """The parameters for some elements. `crystals` cuts the paper's recipe to so many random crystals.

    `left_open` names the settings of the fit that were not given. The final fit chooses them from the data,
    and the fits on the way there have the values below.
    """

    level: Count = 16
    cutoff: float = 6.0
    # MLIP has 0.01 and 0.001. In small symmetric cells most forces vanish, and the stress is what is left.
    force_weight: Weight = 0.03
    stress_weight: Weight = 0.05
    # Nobody has looked at these labels, and the most squeezed would otherwise take most of the loss.
    robust: Weight = 4.0
    left_open: list[str] = Field(default=[], exclude=True)

    elements: Annotated[list[str], Field(min_length=1, max_length=MAX_ELEMENTS)]
    max_each: dict[str, Count] = {}
    radii: dict[str, float] = {}
    crystals: Count | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @classmethod
    def of(cls, elements: Any, **settings: Any) -> "Recipe":
        """The checked recipe, spelt in one way. A setting of None keeps its default."""
        symbols = sorted(parse_elements(elements))
        given = {name: value for name, value in settings.items() if value is not None}
        for name in ("radii", "max_each"):
            given[name] = {parse_element(symbol): value for symbol, value in given.get(name, {}).items()}
            if strangers := sorted(given[name].keys() - symbols):
                raise InputError(f"{name} names {', '.join(strangers)}, which is not among the elements")
        given["radii"] = hard_radii(symbols, given["radii"])
        given["left_open"] = [name for name in _CHOSEN if name not in given]
        return validated(cls, {"elements": symbols, **given}, "the settings")

    @model_validator(mode="after")
    def _can_be_fitted(self) -> Self:
        check_settings(self.level, self.cutoff, self.radial_size, holdout=0.0, steps=0, grades=None)
        if self.n_spg > generation.MAX_REPEATS:
            raise ValueError(f"n_spg can be at most {generation.MAX_REPEATS:,}")
        if self.cutoff <= 2.5 * max(self.radii.values(), default=0):
            raise ValueError("the cutoff must be over 2.5 times the largest radius")
        return self

    @property
    def fit_settings(self) -> dict[str, Any]:
        """The settings of a fit with nothing to choose, as `MTPFitMaker` takes them."""
        loss = asdict(Loss(force=self.force_weight, stress=self.stress_weight, robust=self.robust))
        return {"level": self.level, "cutoff": self.cutoff, "radial_size": self.radial_size, "loss": loss}

    @property
    def final_settings(self) -> dict[str, Any]:
        """The same for the final fit: only those that were given."""
        given = {
            name.removesuffix("_weight"): getattr(self, name)
            for name in _CHOSEN
            if name not in self.left_open
        }
        form = {name: given.pop(name, None) for name in ("level", "cutoff")}
        return form | {"radial_size": self.radial_size, "loss": given}

    @property
    def geometry(self) -> GeometryFilter:
        return GeometryFilter(self.radii, self.max_aspect, self.max_volume)

    @property
    def perturbations(self) -> Perturbations:
        return Perturbations(self.rattles, self.sigma, self.stretches, self.hydro, self.shear)

    def seeds(self, count: int | None = None, *turn: int) -> list[generation.Seed]:
        """All crystals to make, or `count` of them. Each `turn` gives another sample."""
        formulas = generation.stoichiometries(self.elements, self.max_atoms, self.min_atoms, self.max_each)
        seeds = list(itertools.islice(generation.crystal_seeds(formulas, n_spg=self.n_spg), MAX_CRYSTALS + 1))
        if len(seeds) > MAX_CRYSTALS:
            raise InputError(
                f"that makes over {MAX_CRYSTALS:,} crystals. Use fewer atoms, or fewer per group"
            )
        if count is None:
            return seeds
        return generation.balanced_order(seeds, np.random.default_rng([self.seed, *turn]))[:count]

    def crystal(self, source: generation.Seed) -> Made:
        """The random crystal of one of `seeds`."""
        atoms = generation.grow(source, self.radii, self.max_aspect, self.seed)
        return Made(atoms, "random", None, {**atoms.info, "seed": self.seed})
