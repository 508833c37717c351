"""Phonons by finite displacements, through phonopy, for any engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms
from phonopy import Phonopy
from phonopy.structure.atoms import PhonopyAtoms

from hullward.crystals.symmetry import TOLERANCE

DISPLACEMENT = 0.02  # Å
# An imaginary frequency below this size (THz) is within the noise of DFT forces.
NOISE = 0.3


def _phonopy(atoms: Atoms, repeats: int) -> Phonopy:
    moments = atoms.get_initial_magnetic_moments()
    cell = PhonopyAtoms(
        symbols=atoms.get_chemical_symbols(),
        cell=atoms.cell.array,
        scaled_positions=atoms.get_scaled_positions(),
        magnetic_moments=moments if moments.any() else None,
    )
    phonon = Phonopy(cell, repeats * np.eye(3, dtype=int), primitive_matrix=np.eye(3), symprec=TOLERANCE)
    phonon.generate_displacements(distance=DISPLACEMENT)
    return phonon


def supercells(atoms: Atoms, repeats: int) -> list[Atoms]:
    """The supercell at rest, then with each displacement that symmetry leaves."""
    phonon = _phonopy(atoms, repeats)
    return [
        Atoms(cell.symbols, cell=cell.cell, positions=cell.positions, magmoms=cell.magnetic_moments, pbc=True)
        for cell in (phonon.supercell, *(phonon.supercells_with_displacements or ()))
    ]


def solve_phonons(atoms: Atoms, repeats: int, forces: Sequence[np.ndarray]) -> Phonopy:
    """Force constants from the forces (eV/Å) on each of `supercells`, less those at rest."""
    phonon = _phonopy(atoms, repeats)
    phonon.forces = np.array(forces[1:]) - forces[0]
    phonon.produce_force_constants()
    phonon.symmetrize_force_constants()
    return phonon


def stability(phonon: Phonopy) -> dict[str, Any]:
    """The verdict at the wavevectors that the supercell gives exactly. In THz, negative if imaginary."""
    repeats = int(phonon.supercell_matrix[0, 0])
    points = np.indices([repeats] * 3).reshape(3, -1).T / repeats
    phonon.run_qpoints(points)
    assert phonon.qpoints
    frequencies = phonon.qpoints.frequencies
    # The three acoustic modes at Γ are zero by construction.
    at_gamma = np.delete(frequencies[0], np.abs(frequencies[0]).argsort()[:3])
    lowest = float(min([*at_gamma, *frequencies[1:].ravel()], default=0))
    where = "at Γ" if repeats == 1 else f"on a {repeats}×{repeats}×{repeats} grid"
    return {
        "verdict": "unstable" if lowest < -NOISE else f"stable {where}",
        "lowest_frequency": lowest,
        "gamma_frequencies": frequencies[0].tolist(),
    }
