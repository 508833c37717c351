"""A quick Gibbs energy for crystals: harmonic phonons at several volumes."""

from typing import Any

import numpy as np
from ase import Atoms, units
from phonopy import Phonopy
from phonopy.structure.atoms import PhonopyAtoms
from phonopy.structure.cells import get_primitive_matrix_by_centring

from hullward.crystals.supercells import conventional_cell, repeats, symmetry
from hullward.thermo.free_energy.forces import Forces, Model, relax
from hullward.thermo.free_energy.results import FreeEnergy, Protocol, Rejected

VOLUMES = np.linspace(0.97, 1.15, 10)  # over the volume at rest
DISPLACEMENT = 0.03  # Å
MESH = 40.0  # Å: the wavevectors of a crystal about this wide
_NOISE = 0.05  # THz
_EV_PER_THZ = units._hplanck * units.J * 1e12


def quasiharmonic_free_energy(
    model: Model, crystal: Atoms, protocol: Protocol, quantum: bool = False
) -> FreeEnergy:
    """G(T) as far up as the crystal has a stable volume. It has no statistical error, and no anharmonicity.

    The statistics are classical, as in dynamics, unless `quantum` is set.
    """
    cell = conventional_cell(crystal)
    small = model(cell)
    primitive = get_primitive_matrix_by_centring(symmetry(cell).international[0])
    cell = relax(small, cell)[0]
    counts = repeats(cell, protocol.atoms)
    temperatures = np.unique(np.linspace(protocol.low, protocol.high, 25))
    large, rows = None, []
    for ratio in VOLUMES:
        scaled = cell.copy()
        scaled.set_cell(cell.cell.array * np.cbrt(ratio), scale_atoms=True)
        try:
            scaled, energy = relax(small, scaled, keep_volume=True)
        except Rejected:
            break
        unit = PhonopyAtoms(scaled.get_chemical_symbols(), cell=scaled.cell.array, positions=scaled.positions)
        # Forces are so cheap that finding the supercell's symmetry would take longer than it saves.
        phonon = Phonopy(unit, np.diag(counts), primitive_matrix=primitive, symprec=1e-3, is_symmetry=False)
        large = large or model(
            Atoms(phonon.supercell.symbols, phonon.supercell.positions, cell=phonon.supercell.cell, pbc=True)
        )
        frequencies, weights = _modes(phonon, large)
        if frequencies.min() < -_NOISE:
            break
        rows.append(energy / len(cell) + _vibrations(frequencies, weights, temperatures, quantum))
    if len(rows) < 5:
        raise Rejected(
            "unstable", f"it has no stable phonons at {VOLUMES[len(rows)]:.0%} of its volume at rest"
        )
    values = [_lowest(VOLUMES[: len(rows)], column) for column in np.transpose(rows)]
    reached = next((index for index, value in enumerate(values) if value is None), len(values))
    if reached < min(5, len(values)):
        raise Rejected("unstable", f"it has no stable volume at {temperatures[reached]:.0f} K")
    notes = [f"It has no stable volume above {temperatures[reached - 1]:.0f} K"] * (reached < len(values))
    fractions = {symbol: n / len(cell) for symbol, n in sorted(cell.symbols.formula.count().items())}
    size = int(len(cell) * counts.prod())
    kept = temperatures[:reached], np.array(values[:reached]), np.zeros((reached, reached))
    return FreeEnergy(fractions, False, *kept, atoms=size, notes=notes)


def _modes(phonon: Any, forces: Forces) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies in THz, and weights that add up to the three modes of an atom."""
    phonon.generate_displacements(distance=DISPLACEMENT, is_plusminus=True)
    phonon.forces = np.array(
        [forces(cell.positions, cell.cell).forces for cell in phonon.supercells_with_displacements]
    )
    phonon.produce_force_constants(calculate_full_force_constants=False)
    phonon.symmetrize_force_constants()
    phonon.run_mesh(MESH, is_gamma_center=True, is_mesh_symmetry=False)
    frequencies = phonon.mesh.frequencies
    weights = np.repeat(phonon.mesh.weights[:, None], frequencies.shape[1], axis=1).astype(float)
    # The first point is Γ, where three modes only move the crystal as a whole.
    weights[0, np.abs(frequencies[0]).argsort()[:3]] = 0
    return frequencies[weights > 0], 3 * weights[weights > 0] / weights.sum()


def _vibrations(
    frequencies: np.ndarray, weights: np.ndarray, temperatures: np.ndarray, quantum: bool
) -> np.ndarray:
    """The free energy in eV/atom at each temperature."""
    thermal = units.kB * temperatures
    quanta = _EV_PER_THZ * np.maximum(frequencies, _NOISE) / thermal[:, None]
    return thermal * ((quanta / 2 + np.log(-np.expm1(-quanta)) if quantum else np.log(quanta)) @ weights)


def _lowest(volumes: np.ndarray, energies: np.ndarray) -> float | None:
    """The minimum of a Birch–Murnaghan curve, if it has one among the volumes."""
    curve = np.polynomial.Polynomial.fit(volumes ** (-2 / 3), energies, 3)
    values = curve(np.linspace(volumes[0], volumes[-1], 500) ** (-2 / 3))
    return float(values.min()) if 0 < values.argmin() < len(values) - 1 else None
