"""The free energy of a named phase: by dynamics, with the potential's grades watched."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms

from hullward.crystals.forces import Dynamics, Evaluation, Forces
from hullward.crystals.phases import NamedPhase, melt_volume
from hullward.progress import progress
from hullward.thermo.free_energy.dynamics import WATCH_EVERY, Langevin
from hullward.thermo.free_energy.integration import liquid_free_energy, solid_free_energy
from hullward.thermo.free_energy.protocol import Protocol
from hullward.thermo.free_energy.results import FreeEnergy

MAX_GRADE = 10.0
_GRADE_EVERY = 5 * WATCH_EVERY

Grades = Callable[[Sequence[Atoms]], np.ndarray | None]


class GradeWatch:
    """Keeps the `highest` of an engine's `grades` in a run, which it looks at `every` so many steps.

    If that is above `MAX_GRADE`, `outlier` is the state that had it.
    """

    def __init__(self, grades: Grades, every: int = _GRADE_EVERY) -> None:
        self._grades, self._every = grades, every
        self.highest: float | None = None
        self.outlier: Atoms | None = None

    def __call__(self, state: Langevin) -> None:
        if state.count % self._every or (found := self._grades([atoms := state.atoms])) is None:
            return
        if found[0] > (self.highest or 0):
            self.highest, self.outlier = float(found[0]), atoms if found[0] > MAX_GRADE else None


def sampled_free_energy(
    dynamics: Dynamics, observe: GradeWatch, phase: NamedPhase, protocol: Protocol, seed: int
) -> FreeEnergy:
    """G(T) of a crystal or a melt from an engine's `dynamics`."""

    def counting(atoms: Atoms) -> Forces:
        forces = dynamics(atoms)

        def counted(positions: np.ndarray, cell: np.ndarray) -> Evaluation:
            bar.update()
            return forces(positions, cell)

        return counted

    with progress(None, "Dynamics", unit="step") as bar:
        if phase.atoms is None:
            volume = melt_volume(phase.fractions)
            energy = liquid_free_energy(counting, phase.fractions, volume, protocol, seed, observe)
        else:
            energy = solid_free_energy(counting, phase.atoms, protocol, seed, observe)
    return replace(energy, grade=observe.highest)


def grade_warnings(grades: Mapping[str, float]) -> list[str]:
    """A sentence for each phase in which the potential extrapolated far."""
    return [
        f"{name} reached the extrapolation grade {grade:.3g}, so the potential may be wrong there"
        for name, grade in grades.items()
        if grade > MAX_GRADE
    ]


def overview(energies: Mapping[str, FreeEnergy]) -> list[dict[str, Any]]:
    """A row for each phase: its cell, its range in K, and its largest error in eV/atom."""
    return [
        {
            "phase": name,
            "fractions": energy.fractions,
            "atoms": energy.atoms,
            "low": float(energy.temperatures[0]),
            "high": float(energy.temperatures[-1]),
            "error": float(energy.errors.max()),
            "dissipation": energy.dissipation,
            "notes": energy.notes,
        }
        for name, energy in energies.items()
    ]
