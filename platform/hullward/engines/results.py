"""What an engine is asked for, and gives. Units are ASE's: eV, Å, and eV/Å³ with tension positive."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from hullward.errors import HullwardError

Task = Literal["static", "volume", "positions", "full", "gap", "charges"]
RELAXATIONS: tuple[Task, ...] = ("volume", "positions", "full")
Cause = Literal["unconverged", "extrapolating", "timeout", "killed", "crash"]


class CalculationError(HullwardError):
    """One calculation gave no result. Other calculations can go on."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(cause, message)
        self.cause, self.message = cause, message

    def __str__(self) -> str:
        return f"{self.cause}: {self.message}"


@dataclass(frozen=True)
class Result:
    """A structure with its force-consistent energy (eV), forces (n, 3) and Voigt stress (6,).

    After a relaxation, `atoms` is the final structure and `path` holds the steps before it. `steps` counts
    the geometries that were computed, whether or not `path` keeps them.
    """

    atoms: Atoms
    energy: float
    forces: np.ndarray
    stress: np.ndarray
    program: str
    properties: dict[str, Any] = field(default_factory=dict)
    path: tuple["Result", ...] = ()
    steps: int = 1

    def __post_init__(self) -> None:
        if not all(np.isfinite(value).all() for value in (self.energy, self.forces, self.stress)):
            raise CalculationError("crash", f"{self.program} gave a non-finite energy, force or stress")

    def labelled(self) -> Atoms:
        """A copy of the structure that answers `get_potential_energy`, `get_forces` and `get_stress`."""
        atoms = self.atoms.copy()
        atoms.calc = SinglePointCalculator(
            atoms, energy=self.energy, free_energy=self.energy, forces=self.forces, stress=self.stress
        )
        return atoms
