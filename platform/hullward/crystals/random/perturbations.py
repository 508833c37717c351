"""Rattles, stretches and cuts, which sample the surroundings of a minimum."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from ase import Atoms
from ase.build import surface

from hullward.crystals.forces import VOIGT
from hullward.crystals.random.filters import GeometryFilter

_RATTLE_STRAINS = (0.05, 0.005)  # the largest diagonal and off-diagonal entries
_MINOR_STRAIN = 0.05
_MOSTLY_DIAGONAL = 0.7
_DRAWS = 10
_GAPS = (2.0, 5.0)  # Å
_THICKEST = 10.0  # Å
_PLANES = [plane for plane in itertools.product((-1, 0, 1), repeat=3) if plane > (0, 0, 0)]


def strained(atoms: Atoms, diagonal: float, shear: float, rng: np.random.Generator) -> Atoms:
    """A copy under a symmetric strain whose entries are uniform within ± `diagonal` and ± `shear`."""
    entries = rng.uniform(-1, 1, 6) * ([diagonal] * 3 + [shear] * 3)
    deformation = np.eye(3) + entries[VOIGT]
    return Atoms(
        numbers=atoms.numbers,
        positions=atoms.positions @ deformation,
        cell=atoms.cell.array @ deformation,
        pbc=True,
    )


def rattled(atoms: Atoms, sigma: float, rng: np.random.Generator) -> Atoms:
    """A slightly strained copy, with normal noise of `sigma` Å on each coordinate."""
    moved = strained(atoms, *_RATTLE_STRAINS, rng)
    moved.positions += rng.normal(0, sigma, (len(atoms), 3))
    return moved


def cleaved(crystal: Atoms, max_atoms: int, rng: np.random.Generator) -> Atoms:
    """Slabs of a primitive cell, along a random plane of low index and a few Å apart."""
    plane = _PLANES[rng.integers(len(_PLANES))]
    spacing = 1 / np.linalg.norm(plane @ crystal.cell.reciprocal())
    layers = max(1, min(max_atoms // len(crystal), round(_THICKEST / spacing)))
    shifted = crystal.copy()
    shifted.translate(rng.random(3) @ crystal.cell)  # so that the cut falls anywhere
    slab = surface(shifted, plane, layers)
    cell = [*slab.cell[:2], (0, 0, layers * spacing + rng.uniform(*_GAPS))]
    return Atoms(numbers=slab.numbers, positions=slab.positions, cell=cell, pbc=True)


@dataclass(frozen=True)
class Perturbations:
    """The paper's n_rattle, σ_rattle (Å), n_stretch, ε_hydro and ε_shear."""

    rattles: int
    sigma: float
    stretches: int
    hydro: float
    shear: float

    def of(
        self,
        atoms: Atoms,
        step: str,
        allowed: GeometryFilter,
        rng: np.random.Generator,
        rejected: Counter[str],
    ) -> Iterator[Atoms]:
        """The "rattle" or "stretch" copies of a minimum. A copy is drawn up to ten times until it is allowed.

        Every draw that fails is counted in `rejected`.
        """
        for _ in range(self.count(step, len(atoms))):
            # Chosen before the draws, as large diagonal strains fail more often and would lose their share.
            diagonal = rng.random() < _MOSTLY_DIAGONAL
            limits = (self.hydro, _MINOR_STRAIN) if diagonal else (_MINOR_STRAIN, self.shear)
            for _ in range(_DRAWS):
                copy = rattled(atoms, self.sigma, rng) if step == "rattle" else strained(atoms, *limits, rng)
                if not (fault := allowed.fault(copy)):
                    yield copy
                    break
                rejected[fault] += 1

    def count(self, step: str, n_atoms: int) -> int:
        # Moving the only atom of a cell changes nothing.
        return self.stretches if step == "stretch" else self.rattles * (n_atoms > 1)
