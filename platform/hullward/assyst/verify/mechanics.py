"""Elastic constants and stacking faults."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms
from ase.units import GPa

from hullward.assyst.verify.bench import Case, Pair, Part, Side
from hullward.assyst.verify.summary import Row
from hullward.crystals import cells
from hullward.crystals.defects.faults import Stack, stacking_faults
from hullward.crystals.forces import VOIGT
from hullward.crystals.symmetry import operations
from hullward.engines import Engine

_STRAIN = 0.01
_MAX_FORCE, _MAX_GAIN = 2e-3, 1e-6  # eV/Å and eV/atom: so small a strain leaves little to relax
# Voigt's index pairs, in the order in which tables name the independent ones.
_USUAL = [(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2), (3, 3), (4, 4), (5, 5)]
_COMPONENTS = list(dict.fromkeys([*_USUAL, *itertools.combinations(range(6), 2)]))
_ENGINEERING = np.array([1, 1, 1, 2, 2, 2])  # Voigt's strains over the tensor's


class Elasticity:
    """The strains that a crystal's symmetry leaves to be computed, and the tensor that follows from them."""

    def __init__(self, crystal: Atoms) -> None:
        lattice = crystal.cell.array.T
        turns = lattice @ np.unique(operations(crystal)[0], axis=0) @ np.linalg.inv(lattice)
        # (operation, 6, 6): what each operation makes of each of Voigt's strains and stresses.
        turned = np.einsum("oab,ubc,odc->ouad", turns, np.eye(6)[:, VOIGT], turns)
        self._stresses = turned[..., (0, 1, 2, 1, 0, 0), (0, 1, 2, 2, 2, 1)]
        self._strains = self._stresses * _ENGINEERING / _ENGINEERING[:, None]
        self.directions = _spanning(self._strains.swapaxes(0, 1))

    def tensor(self, slopes: np.ndarray) -> np.ndarray:
        """(6, 6) from the (len(directions), 6) derivatives of the stress by the strains, in their unit."""
        strains, stresses = self._strains[:, self.directions], slopes @ self._stresses
        tensor = np.linalg.lstsq(strains.reshape(-1, 6), stresses.reshape(-1, 6))[0]
        return (tensor + tensor.T) / 2

    def independent(self) -> list[tuple[int, int]]:
        """The components of the tensor from which symmetry gives the others."""
        size = 6 * len(self.directions)
        tensors = np.array([self.tensor(slopes.reshape(-1, 6)) for slopes in np.eye(size)])
        return [_COMPONENTS[k] for k in _spanning([tensors[None, :, i, j] for i, j in _COMPONENTS])]


def _spanning(blocks: Sequence[np.ndarray] | np.ndarray) -> list[int]:
    """The blocks of rows that are no combination of the earlier ones."""
    ranks = [np.linalg.matrix_rank(np.vstack(list(blocks[: n + 1])), 1e-3) for n in range(len(blocks))]
    return np.flatnonzero(np.diff(ranks, prepend=0)).tolist()


def shear_modulus(tensor: np.ndarray) -> float:
    """Hill's mean for a polycrystal, in the tensor's unit; NaN if the crystal is not elastically stable."""
    if np.linalg.eigvalsh(tensor)[0] <= 0:
        return math.nan

    def sums(matrix: np.ndarray) -> tuple[float, float]:
        return (3 * matrix[:3, :3].trace() - matrix[:3, :3].sum()) / 2, matrix[3:, 3:].trace()

    return float(np.dot(sums(tensor), (1, 3)) / 15 + 15 / np.dot(sums(np.linalg.inv(tensor)), (4, 3))) / 2


class Elastic(Part):
    """Each side strains its own minimum both ways, and relaxes the atoms."""

    def tuned(self, engine: Engine) -> Engine:
        return replace(
            engine, max_force=min(engine.max_force, _MAX_FORCE), max_gain=min(engine.max_gain, _MAX_GAIN)
        )

    def cases(self) -> Iterator[Case]:
        for name, atoms in self.bench.hosts.items():
            for index, sign in itertools.product(Elasticity(atoms).directions, (1, -1)):
                details: dict[str, Any] = {"index": index, "strain": sign * _STRAIN}
                yield Case(name, name, _strained(atoms, **details), "positions", details)

    def own(self, case: Case) -> Atoms:
        return _strained(self.bench.potential.phases[case.group], **case.details)

    def rows(self, groups: Mapping[str, list[Pair]]) -> Iterator[Row]:
        for name, pairs in groups.items():
            if failure := self.bench.failures.get(name):
                pairs = [pair._replace(potential=failure) for pair in pairs]
            symmetry = Elasticity(self.bench.reference.phases[name])
            for i, j in symmetry.independent():
                value = partial(_component, symmetry, (i, j))
                yield self.measure("elastic constant", f"{name}: C{i + 1}{j + 1}", pairs, value)
            row = self.measure("shear modulus", name, pairs, partial(_shear, symmetry))
            if "failure" in row:
                row["failure"] = row["failure"].replace("no finite value", "not elastically stable")
            yield row


def _strained(atoms: Atoms, index: int, strain: float) -> Atoms:
    return cells.deformed(atoms, np.eye(3) + strain * (np.eye(6)[index] / _ENGINEERING)[VOIGT])


def _tensor(symmetry: Elasticity, frames: Sequence[Atoms]) -> np.ndarray:
    stresses = np.array([atoms.get_stress() for atoms in frames])
    return symmetry.tensor((stresses[::2] - stresses[1::2]) / (2 * _STRAIN * GPa))


def _component(symmetry: Elasticity, place: tuple[int, int], _: Side, *frames: Atoms) -> float:
    return float(_tensor(symmetry, frames)[place])


def _shear(symmetry: Elasticity, _: Side, *frames: Atoms) -> float:
    return shear_modulus(_tensor(symmetry, frames))


class Faults(Part):
    """Each side relaxes the planes' spacings on its own lattice. A group's first case has no fault."""

    def _stacks(self, side: Side, phase: str, layers: dict[str, int] | None = None) -> dict[str, Stack]:
        found = stacking_faults(side.phases[phase], self.bench.scope.max_atoms, layers)
        return {stack.plane: stack for stack in found}

    def cases(self) -> Iterator[Case]:
        for phase in self.bench.ground_states.values():
            for plane, stack in self._stacks(self.bench.reference, phase).items():
                if self.fits(group := f"{phase} {plane}", stack.perfect):
                    for kind, atoms in {"perfect": stack.perfect, **stack.faults}.items():
                        details = {"phase": phase, "plane": plane, "kind": kind}
                        yield Case(group, f"{group} {kind}", atoms, "positions", details)

    def own(self, case: Case) -> Atoms:
        phase, plane, kind = (case.details[key] for key in ("phase", "plane", "kind"))
        layers = {name: stack.layers for name, stack in self._stacks(self.bench.reference, phase).items()}
        stack = self._stacks(self.bench.potential, phase, layers)[plane]
        return stack.faults.get(kind, stack.perfect)

    def rows(self, groups: Mapping[str, list[Pair]]) -> Iterator[Row]:
        def energy(_: Side, perfect: Atoms, faulted: Atoms) -> float:
            return (faulted.get_potential_energy() - perfect.get_potential_energy()) / perfect.cell.area(2)

        for perfect, *pairs in groups.values():
            for pair in pairs:
                kind = pair.case.details["kind"]
                yield self.measure("stacking fault", pair.case.name, [perfect, pair], energy, kind=kind)
