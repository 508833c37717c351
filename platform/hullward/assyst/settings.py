"""The settings of ASSYST and of a verification, with their defaults and ranges. Units are eV and Å.

The commands make their options from these classes, so this module imports nothing slow.
"""

# ruff: noqa: RUF009 (`_option` gives a field, whose default is immutable)
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from hullward.mtp.settings import CHOSEN, FitSettings


@dataclass(frozen=True)
class Within:
    """The range of a number, which pydantic checks once a model inherits the field."""

    low: float
    high: float = 10**9

    def __get_pydantic_core_schema__(self, source: type, handler: Callable[[type], Any]) -> Any:
        return {**handler(source), "ge": self.low, "le": self.high}


Count = Annotated[int, Within(1)]
Copies = Annotated[int, Within(0, 1000)]
Weight = Annotated[float, Within(0)]
Positive = Annotated[float, Within(1e-9)]


def _option(default: Any, about: str) -> Any:
    return field(default=default, metadata={"help": about})


@dataclass(frozen=True)
class Parameters:
    """The paper's parameters. `docs/assyst.md` describes them."""

    max_atoms: Count = _option(10, "The most atoms in a training cell.")
    min_atoms: Count = _option(1, "The fewest.")
    n_spg: Count = _option(1, "Crystals per formula and space group.")
    every: Annotated[int, Within(0)] = _option(
        0, "Also take every n-th step of the relaxations; 0 takes none."
    )

    rattles: Copies = _option(4, "Copies of each minimum with moved atoms.")
    sigma: Weight = _option(0.25, "Their noise in Å.")
    stretches: Copies = _option(4, "Copies of each minimum with a strained cell.")
    hydro: Annotated[float, Within(0, 0.85)] = _option(0.8, "Their largest diagonal strain.")
    shear: Annotated[float, Within(0, 0.45)] = _option(0.2, "Their largest shear.")

    max_aspect: Annotated[float, Within(1.001)] = _option(6.0, "The longest cell vector over the shortest.")
    max_volume: Positive = _option(300.0, "In Å³/atom.")
    max_force: Positive | None = _option(None, "In eV/Å.  [default: from the dimer curves]")
    max_energy: float | None = _option(
        None, "In eV/atom above the free atoms.  [default: from the dimer curves]"
    )

    level: Count | None = _option(None, "Of the potential." + CHOSEN)
    cutoff: float | None = _option(None, "In Å." + CHOSEN)
    radial_size: Count = _option(FitSettings.radial_size, "Free coefficients per radial function.")
    force_weight: Weight | None = _option(None, "In the fit's loss." + CHOSEN)
    stress_weight: Weight | None = _option(None, "In the fit's loss." + CHOSEN)
    robust: Weight | None = _option(None, "Of the loss; 0 is plain least squares." + CHOSEN)


@dataclass(frozen=True)
class Scope:
    """How far a verification goes. `max_atoms` caps every cell."""

    max_atoms: Annotated[int, Within(2, 2000)] = 128
    max_index: Annotated[int, Within(1, 5)] = _option(
        3, "Of the Miller indices of surfaces and tilt boundaries."
    )
    sqs_grid: Annotated[int, Within(2, 32)] = _option(16, "SQS compositions step by one part in so many.")
    md_steps: Annotated[int, Within(20, 10**6)] = _option(2000, "Of each stability run.")
    kelvin: Annotated[float, Within(300, 10_000)] = _option(1500.0, "Where a stability run ends.")
