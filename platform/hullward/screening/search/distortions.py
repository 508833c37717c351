"""Starts made from a known form: distortions into its subgroups and along its soft modes, and exchanges."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cache
from math import lcm
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.build import bulk

from hullward.crystals.neighbours import reduced_lattice
from hullward.crystals.orbits import Operations, made_symmetric
from hullward.thermo.phonons import NOISE, solve_phonons, supercells

_PHONON_WIDTH, _PHONON_ATOMS = 9.0, 240  # Å between images, unless that takes more atoms
_ORDERINGS = 8  # subgroups tried for one
_AMPLITUDE = 0.35  # Å, of the atom that moves furthest


@cache
def _sublattices(index: int) -> list[np.ndarray]:
    """Every supercell of this many cells, in Hermite's normal form."""
    return [
        np.array([[a, d, e], [0, b, f], [0, 0, c]])
        for a, b, c in itertools.product(range(1, index + 1), repeat=3)
        if a * b * c == index
        for d, e, f in itertools.product(range(b), range(c), range(c))
    ]


def _tiled(atoms: Atoms, matrix: np.ndarray) -> tuple[Atoms, np.ndarray]:
    """The supercell of one of the `_sublattices`, and the lattice vector (n, 3) of each atom's cell."""
    shifts = np.indices(matrix.diagonal().tolist()).reshape(3, -1).T.repeat(len(atoms), axis=0)
    copies = len(shifts) // len(atoms)
    positions = np.tile(atoms.positions, (copies, 1)) + shifts @ atoms.cell.array
    cell = reduced_lattice(matrix @ atoms.cell.array)
    return Atoms(np.tile(atoms.numbers, copies), positions, cell=cell, pbc=True), shifts


def enlarged(atoms: Atoms, max_atoms: int, rng: np.random.Generator) -> Atoms:
    """A random supercell of at most `max_atoms` atoms, which may be the cell itself."""
    indices = np.arange(1, min(8, max(1, max_atoms // len(atoms))) + 1)
    weights = np.where(np.isin(indices, (1, 2, 4)), 3.0, 1.0)
    matrices = _sublattices(int(rng.choice(indices, p=weights / weights.sum())))
    return _tiled(atoms, matrices[rng.integers(len(matrices))])[0]


def _subgroup(whole: Operations, rng: np.random.Generator) -> Operations:
    """The group of a few random operations. Where it can be, it is not the whole."""
    keys = [
        (r.round(4) + 0.0).tobytes() + i.tobytes() for r, i in zip(whole.rotations, whole.images, strict=True)
    ]
    places = {key: place for place, key in enumerate(keys)}
    for generators in rng.integers(1, 4), 2, 1, 1, 0:
        chosen, members = rng.integers(len(keys), size=generators), [0]
        for member in members:
            for other in chosen:
                rotation = (whole.rotations[other] @ whole.rotations[member]).round(4) + 0.0
                product = places.get(
                    rotation.tobytes() + whole.images[other][whole.images[member]].tobytes(), 0
                )
                if product not in members:
                    members.append(product)
        if len(members) < len(keys):
            break
    return Operations(whole.rotations[members], whole.images[members])


def _shaken(atoms: Atoms, group: Operations, amplitude: float, rng: np.random.Generator) -> Atoms:
    """Moves atoms by about `amplitude` Å and strains the cell, both in ways that keep the group."""
    moves = np.zeros((len(atoms), 3))
    np.add.at(moves, group.images, rng.normal(size=moves.shape) @ group.rotations.mT)
    if (size := np.sqrt((moves**2).sum(axis=1).mean())) > 1e-6:
        moves *= amplitude / size
    strain = (group.rotations @ rng.normal(scale=amplitude / 5, size=(3, 3)) @ group.rotations.mT).mean(
        axis=0
    )
    strain = np.eye(3) * (1 - strain.trace() / 3) + (strain + strain.T) / 2
    return Atoms(atoms.numbers, (atoms.positions + moves) @ strain, cell=atoms.cell.array @ strain, pbc=True)


def distorted(atoms: Atoms, max_atoms: int, rng: np.random.Generator) -> Atoms:
    """A random supercell, shaken within a random subgroup. That reaches tilts, shears and shuffles alike."""
    atoms, whole = made_symmetric(enlarged(atoms, max_atoms, rng))
    return _shaken(atoms, _subgroup(whole, rng), rng.choice([0.25, 0.5, 0.9]), rng)


def exchanged(atoms: Atoms, max_atoms: int, elements: Sequence[int], rng: np.random.Generator) -> Atoms:
    """A random supercell in which an orbit of a random subgroup has another element.

    With `elements`, it takes any of them. With none, the composition is kept: two orbits of one size swap.
    """
    atoms, whole = made_symmetric(enlarged(atoms, max_atoms, rng))
    group = _subgroup(whole, rng) if rng.random() < 0.8 else whole
    orbits = group.images.min(axis=0)
    first = rng.integers(len(atoms))
    own, sizes = orbits == orbits[first], np.bincount(orbits)[orbits]
    partners = np.flatnonzero((sizes == sizes[first]) & (atoms.numbers != atoms.numbers[first]))
    if len(partners) and (not elements or rng.random() < 0.3):
        second = rng.choice(partners)
        atoms.numbers[orbits == orbits[second]], atoms.numbers[own] = atoms.numbers[[first, second]]
    elif elements:
        atoms.numbers[own] = rng.choice([z for z in elements if z != atoms.numbers[first]])
    return _shaken(atoms, group, 0.1, rng)


def ordering(numbers: np.ndarray, rng: np.random.Generator) -> Atoms:
    """These atoms on the sites of a random supercell of bcc, fcc or hcp, in a symmetric order if one fits."""
    lattices = ["bcc", "bcc", "fcc", "fcc"] + ["hcp"] * (len(numbers) % 2 == 0)
    parent = bulk("X", lattices[rng.integers(len(lattices))], 3.0)
    matrices = _sublattices(len(numbers) // len(parent))
    # Of a few supercells, the most symmetric.
    tiled = (_tiled(parent, matrices[place])[0] for place in rng.integers(len(matrices), size=3))
    atoms, whole = max(map(made_symmetric, tiled), key=lambda pair: len(pair[1].rotations))
    for _ in range(_ORDERINGS):
        orbits, left = _subgroup(whole, rng).images.min(axis=0), np.bincount(numbers)
        sizes = np.bincount(orbits)
        for orbit in np.argsort(-sizes - rng.random(len(sizes)))[: np.count_nonzero(sizes)]:
            if not (room := left * (left >= sizes[orbit])).any():
                break
            atoms.numbers[orbits == orbit] = chosen = rng.choice(len(room), p=room / room.sum())
            left[chosen] -= sizes[orbit]
        else:
            return atoms
    atoms.numbers = rng.permutation(numbers)
    return atoms


class Modes(NamedTuple):
    """The lowest frequency (THz, negative if imaginary), and starts along the soft modes."""

    lowest: float
    starts: list[Atoms]


def soft_modes(atoms: Atoms, forces: Callable[[list[Atoms]], list[np.ndarray]], max_atoms: int) -> Modes:
    """Phonons of a relaxed crystal, at the wavevectors that a supercell gives exactly.

    Args:
        forces: Gives the forces (eV/Å) on each of some structures.
        max_atoms: Soft modes that need a larger cell count in the verdict, but give no start.
    """
    heights = 1 / np.linalg.norm(np.linalg.inv(atoms.cell.array), axis=0)
    repeats = np.where(heights > _PHONON_WIDTH, 1, np.where(2 * heights > 0.7 * _PHONON_WIDTH, 2, 4))
    while len(atoms) * repeats.prod() > _PHONON_ATOMS and repeats.max() > 1:
        repeats[np.where(repeats > 1, repeats * heights, 0).argmax()] //= 2
    with warnings.catch_warnings():
        # An uneven supercell only costs more displacements.
        warnings.filterwarnings("ignore", ".*Point group symmetries of supercell")
        phonon = solve_phonons(atoms, repeats, forces(supercells(atoms, repeats)))
    points = np.indices(repeats.tolist()).reshape(3, -1).T / repeats
    phonon.run_qpoints(points, with_eigenvectors=True)
    assert phonon.qpoints is not None and phonon.qpoints.eigenvectors is not None
    frequencies = phonon.qpoints.frequencies.copy()
    # The three acoustic modes at Γ are zero by construction.
    frequencies[0, np.abs(frequencies[0]).argsort()[:3]] = np.inf
    starts: list[Atoms] = []
    # Equal frequencies are mostly one mode, seen along equivalent directions.
    for place in np.unique(frequencies.round(3), return_index=True)[1][:4]:
        point, band = divmod(int(place), frequencies.shape[1])
        if frequencies[point, band] < -NOISE:
            vector = phonon.qpoints.eigenvectors[point, :, band].reshape(-1, 3)
            starts += _frozen(atoms, points[point], vector, max_atoms)
    return Modes(float(frequencies.min()) if np.isfinite(frequencies.min()) else 0.0, starts)


def _frozen(atoms: Atoms, point: np.ndarray, vector: np.ndarray, max_atoms: int) -> Iterator[Atoms]:
    """The smallest supercell that holds a mode, with the mode frozen in."""
    index = lcm(*(Fraction(q).limit_denominator(4).denominator for q in point))
    if index * len(atoms) <= max_atoms:
        matrix = next(m for m in _sublattices(index) if np.allclose(m @ point, np.rint(m @ point)))
        larger, shifts = _tiled(atoms, matrix)
        places = np.tile(atoms.get_scaled_positions(wrap=False), (index, 1)) + shifts
        waves = np.tile(vector, (index, 1)) * np.exp(2j * np.pi * places @ point)[:, None]
        # The phase that makes the wave as nearly real as it can be.
        moves = (waves * np.exp(-0.5j * np.angle((waves**2).sum()))).real / np.sqrt(larger.get_masses())[
            :, None
        ]
        larger.positions += _AMPLITUDE * moves / np.linalg.norm(moves, axis=1).max()
        yield larger
