"""The settings of a run."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from hullward.crystals.formulas import parse_element, parse_elements
from hullward.crystals.random import generation
from hullward.crystals.random.filters import GeometryFilter, hard_radii
from hullward.crystals.random.perturbations import Perturbations
from hullward.db.assyst import Made, load_plain, save_plain
from hullward.db.calculations import Calculation, method_id
from hullward.engines import Engine, load_engine
from hullward.errors import InputError
from hullward.flows.mtp import MTPFitMaker
from hullward.schemas import content_id
from hullward.thermo.simplex import MAX_ELEMENTS
from hullward.toml_files import validated

MAX_CRYSTALS = 2_000_000
# A run that is given other values of these keeps the rounds that it has, and so their labels.
_FREE_TO_CHANGE = {"radial_size", "robust"}
_AFTER_THE_LABELS = {"max_force", "max_energy", "level", "cutoff", "force_weight", "stress_weight"}

Copies = Annotated[int, Field(ge=0, le=1000)]


class Recipe(BaseModel):
    """The paper's parameters, in eV and Å. `docs/assyst.md` describes them."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    elements: Annotated[list[str], Field(min_length=1, max_length=MAX_ELEMENTS)]
    min_atoms: PositiveInt = 1
    max_atoms: PositiveInt = 10
    max_each: dict[str, PositiveInt] = {}
    n_spg: Annotated[int, Field(ge=1, le=generation.MAX_REPEATS)] = 1
    crystals: PositiveInt | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    every: NonNegativeInt = 0

    rattles: Copies = Perturbations.rattles
    sigma: NonNegativeFloat = Perturbations.sigma
    stretches: Copies = Perturbations.stretches
    hydro: Annotated[float, Field(ge=0, le=0.85)] = Perturbations.hydro
    shear: Annotated[float, Field(ge=0, le=0.45)] = Perturbations.shear

    radii: dict[str, float] = {}
    max_aspect: Annotated[float, Field(gt=1)] = GeometryFilter.max_aspect
    max_volume: PositiveFloat = GeometryFilter.max_volume
    max_force: PositiveFloat | None = None
    max_energy: float | None = None

    level: int = MTPFitMaker.level
    cutoff: float = 6.0
    radial_size: int = MTPFitMaker.radial_size
    # MLIP has 0.01 and 0.001. In small symmetric cells most forces vanish, and the stress is what is left.
    force_weight: NonNegativeFloat = 0.03
    stress_weight: NonNegativeFloat = 0.05
    # Nobody has looked at these labels, and the most squeezed would otherwise take most of the loss.
    robust: NonNegativeFloat = 4.0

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
        return validated(cls, {"elements": symbols, **given}, "the settings")

    @model_validator(mode="after")
    def _can_be_fitted(self) -> Self:
        self.fitter()
        if self.cutoff <= 2.5 * max(self.radii.values(), default=0):
            raise ValueError("the cutoff must be over 2.5 times the largest radius")
        return self

    def fitter(self, **changes: Any) -> MTPFitMaker:
        loss = {"force": self.force_weight, "stress": self.stress_weight, "robust": self.robust}
        maker = MTPFitMaker(level=self.level, cutoff=self.cutoff, radial_size=self.radial_size, loss=loss)
        return replace(maker, **changes)

    @property
    def geometry(self) -> GeometryFilter:
        return GeometryFilter(self.radii, self.max_aspect, self.max_volume)

    @property
    def perturbations(self) -> Perturbations:
        return Perturbations(self.rattles, self.sigma, self.stretches, self.hydro, self.shear)

    @property
    def id(self) -> str:
        """The identity of all that shapes the structures, which their origins name as their run."""
        return content_id(self.model_dump(exclude=_AFTER_THE_LABELS | _FREE_TO_CHANGE))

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
        atoms = generation.grow(source, self.radii, self.max_aspect, self.seed)
        return Made(atoms, "random", None, {**atoms.info, "seed": self.seed})


@dataclass(frozen=True)
class Run:
    """`engine` gives the labels, and `coarse` does the relaxations of the paper's recipe."""

    recipe: Recipe
    engine: Engine
    coarse: Engine | None = None

    def save(self) -> str:
        coarse = self.coarse.spec if self.coarse else None
        return save_plain([self.recipe.model_dump(), self.engine.spec, coarse])

    @classmethod
    def load(cls, name: str) -> "Run":
        recipe, engine, coarse = load_plain(name)
        return cls(Recipe(**recipe), load_engine(engine), load_engine(coarse) if coarse else None)

    @cached_property
    def method(self) -> str:
        return method_id(self.engine)

    @property
    def id(self) -> str:
        """It leaves out where the engine's files lie."""
        return content_id(self.recipe.model_dump(exclude=_FREE_TO_CHANGE), self.method)

    @property
    def name(self) -> str:
        return "assyst " + "-".join(self.recipe.elements)

    def static(self, structure: str) -> Calculation:
        return Calculation(structure, self.method)
