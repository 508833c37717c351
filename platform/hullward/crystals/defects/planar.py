"""Surfaces and grain boundaries of elemental crystals, through pymatgen.

Every cell has two interfaces, parallel to its first two vectors.
"""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.geometry import minkowski_reduce
from ase.neighborlist import neighbor_list
from pymatgen.core import Structure
from pymatgen.core.interface import GrainBoundaryGenerator
from pymatgen.core.surface import SlabGenerator, get_symmetrically_distinct_miller_indices

from hullward.crystals.cells import bond_length
from hullward.crystals.symmetry import conventional, primitive, symmetry

THICKNESS, VACUUM = 10.0, 12.0  # Å
_MERGED = 0.7  # of the bond length: atoms that a boundary brings closer than this become one
_MAX_SIGMA = 7

Miller = tuple[int, ...]


class Interface(NamedTuple):
    """`site` is an atom in the interface, for a solute to take."""

    kind: str
    name: str
    atoms: Atoms
    site: int

    def segregated(self, symbol: str) -> "Interface":
        atoms = self.atoms.copy()
        atoms.symbols[self.site] = symbol
        return self._replace(name=f"{self.name} with {symbol}", atoms=atoms)


def surfaces(host: Atoms, max_index: int = 3) -> Iterator[Interface]:
    """Unrelaxed slabs with every termination of each distinct plane."""
    unit = _unit(host)
    for plane in _planes(unit, max_index):
        slabs = _cut(unit, plane).get_slabs()
        for number, slab in enumerate(slabs, 1):
            atoms = _upright(slab)
            atoms.center(VACUUM / 2, axis=2)
            name = _name(plane, unit) + f" termination {number}" * (len(slabs) > 1)
            yield Interface("surface", name, atoms, int(atoms.positions[:, 2].argmax()))


def tilt_boundaries(host: Atoms, max_index: int = 3) -> Iterator[Interface]:
    """Symmetric tilt boundaries: a slab joined to its mirror image, which is periodic for any c/a.

    In a cubic crystal these are Σ3 (111) and (211), Σ5 (210) and (310), and so on; in hcp, the twins.
    """
    unit, bond = _unit(host), bond_length(host)
    lattice = unit.lattice.matrix.T
    rotations = lattice @ symmetry(conventional(primitive(host))).rotations @ np.linalg.inv(lattice)
    for plane in _planes(unit, max_index):
        normal = np.array(plane) @ np.linalg.inv(lattice)
        mirror = np.eye(3) - 2 * np.outer(normal, normal) / (normal @ normal)
        if np.abs(rotations - mirror).max(axis=(1, 2)).min() < 1e-3:
            continue  # the mirror image is the crystal itself
        grain = _grain([_upright(slab) for slab in _cut(unit, plane).get_slabs()], _MERGED * bond)
        heights = grain.positions[:, 2]
        heights -= heights.min()
        image = grain[(heights > 1e-3) & (heights < heights.max() - 1e-3)]
        image.positions[:, 2] *= -1
        atoms = grain + image
        atoms.cell[2, 2] = 2 * heights.max()
        yield _boundary("tilt", f"{_name(plane, unit)} tilt", _merged(atoms, _MERGED * bond))


def _grain(terminations: list[Atoms], merged: float) -> Atoms:
    """The slab to mirror. Where planes are corrugated, as in hcp, it ends in whole ones, pressed flat.

    The mirror image of half a plane would leave the other half's sites empty. A plane is flattened only if
    its inner atoms would come within `merged` Å of their own images.
    """
    if len(terminations) == 1:
        return terminations[0]

    def corrugation(heights: np.ndarray) -> float:
        depths = heights - heights.min()
        return float(depths[depths > 1e-3].min())

    grain = min(terminations, key=lambda slab: corrugation(slab.positions[:, 2]))
    for side in (1, -1):
        heights = side * grain.positions[:, 2]
        if 2 * (depth := corrugation(heights)) < merged:
            outer = heights < heights.min() + depth + 1e-3
            grain.positions[outer, 2] = grain.positions[outer, 2].mean()
    return grain


def twist_boundaries(host: Atoms) -> Iterator[Interface]:
    """Coincidence boundaries up to Σ7, about [100] and [111] of a cubic crystal or [0001] of a
    hexagonal one.
    """
    unit, group = _unit(host), symmetry(host).number
    axes = [(1, 0, 0), (1, 1, 1)] if group >= 195 else [(0, 0, 1)] if group >= 168 else []
    for axis in axes:
        generator = GrainBoundaryGenerator(unit)
        if group >= 195:
            angles = generator.enum_sigma_cubic(_MAX_SIGMA, axis)
        else:
            angles = generator.enum_sigma_hex(_MAX_SIGMA, axis, None)  # type: ignore[arg-type]
        period = float(np.linalg.norm(np.array(axis) @ unit.lattice.matrix))
        # A turn of 60° about [111] gives the twin, which is among the tilt boundaries.
        for sigma in sorted(angles.keys() - {3}):
            with warnings.catch_warnings(action="ignore"):
                made = generator.gb_from_parameters(
                    axis,
                    min(angles[sigma]),
                    math.ceil(0.8 * THICKNESS / period),
                    normal=True,
                    plane=axis,
                    max_search=4,
                )
            yield _boundary("twist", f"Σ{sigma} {_name(axis, unit)} twist", _upright(_thinnest(made)))


def _thinnest(boundary: Any) -> Structure:
    """The smallest cell in the plane."""
    plain = Structure(boundary.lattice, boundary.species, boundary.frac_coords)
    return plain.get_primitive_structure(0.01, constrain_latt=["c"], reduce=False)


def _unit(host: Atoms) -> Structure:
    atoms = conventional(primitive(host))
    return Structure(atoms.cell.array, atoms.numbers.tolist(), atoms.get_scaled_positions())


def _planes(unit: Structure, max_index: int) -> list[Miller]:
    found = get_symmetrically_distinct_miller_indices(unit, max_index)
    return sorted(found, key=lambda plane: (-round(unit.lattice.d_hkl(plane), 4), plane))


def _cut(unit: Structure, plane: Any) -> SlabGenerator:
    return SlabGenerator(unit, plane, THICKNESS, VACUUM, center_slab=True)


def _name(plane: Miller, unit: Structure) -> str:
    h, k, m = plane
    return "(" + "".join(map(str, (h, k, -h - k, m) if unit.lattice.is_hexagonal() else plane)) + ")"


def _upright(structure: Structure) -> Atoms:
    """The interface in the xy plane with its shortest vectors, and the third vector along z."""
    atoms = Atoms(
        structure.atomic_numbers, scaled_positions=structure.frac_coords, cell=structure.lattice.matrix
    )
    atoms.set_cell(atoms.cell.standard_form()[0], scale_atoms=True)
    cell = np.array(minkowski_reduce(atoms.cell.array, pbc=(True, True, False))[0])
    cell[2] = 0, 0, abs(cell[2, 2])
    cell[1] *= np.sign(np.linalg.det(cell))
    atoms.set_cell(cell)
    atoms.pbc = True
    atoms.wrap(pbc=(True, True, False))
    return atoms


def _merged(atoms: Atoms, distance: float) -> Atoms:
    """Pairs closer than `distance` become one atom at their midpoint, the closest first."""
    while True:
        first, second, lengths, vectors = neighbor_list("ijdD", atoms, distance)
        if not len(first):
            return atoms
        pair = lengths.argmin()
        atoms.positions[first[pair]] += vectors[pair] / 2
        del atoms[int(second[pair])]


def _boundary(kind: str, name: str, atoms: Atoms) -> Interface:
    """The grains meet at z = 0."""
    atoms.wrap()
    height = atoms.get_scaled_positions()[:, 2]
    return Interface(kind, name, atoms, int(np.minimum(height, 1 - height).argmin()))
