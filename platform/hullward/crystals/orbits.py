"""Which atoms of a small crystal are equivalent, found quickly enough to ask for each of many thousands.

spglib also works out a standard setting, which takes up to 20 ms for a cubic cell of ten atoms: far more than
the foundation potential needs to relax it. Here the operations alone are found, in about 0.5 ms.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from ase import Atoms

from hullward.crystals.neighbours import reduced_lattice
from hullward.crystals.symmetry import EXACT, RELAXED, group_with, symmetry
from hullward.lanes import kernel, routine

MAX_ATOMS = 200
"""A larger cell is taken to have no symmetry."""

_VECTORS = np.array([vector for vector in itertools.product((1, 0, -1), repeat=3) if any(vector)], float)
_ROUNDING = 1e-9  # Å


@dataclass(frozen=True, eq=False)
class Operations:
    """A structure's symmetry. It stays true while the structure moves in a symmetric way.

    Attributes:
        rotations: (n_operations, 3, 3) Cartesian, the identity first.
        images: (n_operations, n_atoms) the atom onto which each operation takes each atom.
    """

    rotations: np.ndarray
    images: np.ndarray


def made_symmetric(
    atoms: Atoms, tolerance: float = EXACT, change_cell: bool = True
) -> tuple[Atoms, Operations]:
    """A copy that has, to rounding, the symmetry that `atoms` has within `tolerance` (Å), and that symmetry.

    Without `change_cell`, only the operations that the cell has exactly are kept. A structure with open
    boundaries or held atoms is left as it is.
    """
    atoms, count = atoms.copy(), len(atoms)
    if count <= MAX_ATOMS and not atoms.constraints and atoms.pbc.all():
        # What fits within the tolerance need not be a group, and then a stricter one decides.
        for limit in tolerance, tolerance / 3, tolerance / 10:
            if found := _symmetrise(atoms, limit, limit if change_cell else _ROUNDING):
                return atoms, found
    return atoms, Operations(np.eye(3)[None], np.arange(count)[None])


def _symmetrise(atoms: Atoms, tolerance: float, cell_tolerance: float) -> Operations | None:
    """Moves the atoms, unless the operations found are no group."""
    cell = reduced_lattice(atoms.cell.array)
    inverse, kinds = np.linalg.inv(cell), atoms.numbers.astype(float)
    for trait, scale in ("initial_magmoms", np.pi), ("initial_charges", np.e):
        if trait in atoms.arrays:
            kinds += scale * atoms.arrays[trait].reshape(len(atoms), -1).sum(axis=1).round(3)
    sites, turns = atoms.positions @ inverse, _lattice_turns(cell, cell_tolerance)
    alike = kinds[:, None] == kinds
    targets = np.flatnonzero(alike[alike.sum(axis=1).argmin()])

    def matches(moved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        images = np.empty((len(moved), len(atoms)), np.int64)
        _match(moved, sites, kinds, cell, goals, targets[0], tolerance, images)
        return images

    shifts = matches(np.repeat(sites[None], len(targets), axis=0), targets[:, None].copy())
    images = matches(sites @ turns, np.tile(targets, (len(turns), 1)))
    shifts, turns, images = shifts[shifts[:, -1] >= 0], turns[images[:, -1] >= 0], images[images[:, -1] >= 0]

    def misses(turned: np.ndarray, onto: np.ndarray) -> np.ndarray:
        """How far each atom's image is from its site, under the translation that fits best."""
        gaps = turned - sites[onto]
        gaps -= gaps[:, targets[:1]]
        gaps -= np.rint(gaps)
        return gaps - gaps.mean(axis=1, keepdims=True)

    np.add.at(sites, shifts, misses(sites, shifts) / len(shifts))
    np.add.at(sites, images, misses(sites @ turns, images) / len(images))
    # The least stretch that gives the cell the mean of the turned metrics.
    squares, axes = np.linalg.eigh(inverse @ (turns @ cell @ cell.T @ turns.mT).mean(axis=0) @ inverse.T)
    stretch = (axes * np.sqrt(squares)) @ axes.T if cell_tolerance > _ROUNDING else np.eye(3)
    cell = cell @ stretch
    rotations = (np.linalg.inv(cell) @ turns @ cell).mT
    errors = misses(sites, shifts), misses(sites @ turns, images), rotations @ rotations.mT - np.eye(3)
    if max(np.abs(error).max() for error in errors) > _ROUNDING:
        return None
    atoms.cell, atoms.positions = atoms.cell.array @ stretch, sites @ cell
    return Operations(np.tile(rotations, (len(shifts), 1, 1)), shifts[:, images].reshape(-1, len(atoms)))


def _lattice_turns(cell: np.ndarray, tolerance: float) -> np.ndarray:
    """(n, 3, 3) the other sets of vectors, in terms of a reduced cell's, that have its lengths and angles."""
    vectors, metric = _VECTORS @ cell, cell @ cell.T
    products, lengths = vectors @ vectors.T, np.sqrt(metric.diagonal())
    a, b, c = (
        np.flatnonzero(np.abs(np.sqrt(products.diagonal()) - length) <= tolerance) for length in lengths
    )

    def fits(i: int, j: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.abs(products[first[:, None], second] - metric[i, j]) <= tolerance * (
            lengths[i] + lengths[j]
        )

    i, j, k = (fits(0, 1, a, b)[:, :, None] & fits(0, 2, a, c)[:, None] & fits(1, 2, b, c)).nonzero()
    turns = _VECTORS[np.column_stack([a[i], b[j], c[k]])]
    return turns[np.argsort((turns != np.eye(3)).any(axis=(1, 2)), kind="stable")]


@kernel
def _match(
    moved: np.ndarray,
    sites: np.ndarray,
    kinds: np.ndarray,
    cell: np.ndarray,
    goals: np.ndarray,
    anchor: int,
    tolerance: float,
    images: np.ndarray,
) -> None:
    """Slides each set of `moved` atoms so that `anchor` is on one of its `goals`, until all lie on sites.

    The sites that they then lie on go to `images`. Its last column is −1 where no goal gives a match.
    """
    for row in range(len(moved)):
        for goal in goals[row]:
            images[row, -1] = -1
            for atom in range(len(sites)):
                a = moved[row, atom, 0] - moved[row, anchor, 0] + sites[goal, 0]
                b = moved[row, atom, 1] - moved[row, anchor, 1] + sites[goal, 1]
                c = moved[row, atom, 2] - moved[row, anchor, 2] + sites[goal, 2]
                images[row, atom] = _site_at(a, b, c, kinds[atom], sites, kinds, cell, tolerance)
                if images[row, atom] < 0:
                    break
            if images[row, -1] >= 0:
                break


@routine
def _site_at(
    a: float,
    b: float,
    c: float,
    kind: float,
    sites: np.ndarray,
    kinds: np.ndarray,
    cell: np.ndarray,
    tolerance: float,
) -> int:
    for site in range(len(sites)):
        if kinds[site] == kind:
            da, db, dc = a - sites[site, 0], b - sites[site, 1], c - sites[site, 2]
            da, db, dc, squared = da - np.rint(da), db - np.rint(db), dc - np.rint(dc), 0.0
            for axis in range(3):
                squared += (da * cell[0, axis] + db * cell[1, axis] + dc * cell[2, axis]) ** 2
            if squared <= tolerance * tolerance:
                return site
    return -1


def smallest_cell(atoms: Atoms, tolerance: float = RELAXED) -> tuple[Atoms, Operations]:
    """A primitive cell with short vectors and exact symmetry, oriented like `atoms`, with no `info`."""
    bare = Atoms(atoms.numbers, atoms.positions, cell=reduced_lattice(atoms.cell.array), pbc=True)
    bare, found = made_symmetric(bare, tolerance)
    shifts = found.images[np.abs(found.rotations - np.eye(3)).max(axis=(1, 2)) < 1e-6]
    if len(shifts) == 1:
        return bare, found
    # Euclid's algorithm finds a basis of all translations, counted in parts of the old vectors.
    sites = bare.get_scaled_positions()
    rows = np.rint(len(shifts) * np.vstack([np.eye(3), sites[shifts[:, 0]] - sites[0]])).astype(int)
    for axis in range(3):
        while np.count_nonzero(rest := rows[axis:, axis]) > 1 or not rest[0]:
            least = axis + np.where(rest, np.abs(rest), np.inf).argmin()
            rows[[axis, least]] = rows[[least, axis]]
            rows[axis + 1 :] -= np.outer(rows[axis + 1 :, axis] // rows[axis, axis], rows[axis])
    kept, cell = np.unique(shifts.min(axis=0)), rows[:3] / len(shifts) @ bare.cell.array
    return smallest_cell(Atoms(bare.numbers[kept], bare.positions[kept], cell=cell), tolerance)


def space_group_of(atoms: Atoms, tolerance: float = RELAXED) -> tuple[int, str]:
    """The number and the short symbol of a crystal's space group, within `tolerance` (Å)."""
    if len(atoms) <= MAX_ATOMS:
        crystal, found = smallest_cell(atoms, tolerance)
        cell, inverse = crystal.cell.array, np.linalg.inv(crystal.cell.array)
        rotations = np.rint(inverse.T @ found.rotations @ cell.T).astype("intc")
        translations = (
            crystal.positions[found.images[:, 0]] - found.rotations @ crystal.positions[0]
        ) @ inverse
        if named := group_with(rotations, translations % 1, cell):
            return named
    whole = symmetry(atoms, tolerance)
    return int(whole.number), whole.international
