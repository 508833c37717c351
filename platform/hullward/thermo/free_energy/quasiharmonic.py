"""A quick Gibbs energy for crystals: harmonic phonons at several volumes."""

import numpy as np
from ase import Atoms, units

from hullward.crystals.cells import repeats, scaled
from hullward.crystals.forces import Dynamics, Forces
from hullward.crystals.symmetry import RELAXED, standard_cell, symmetry
from hullward.thermo.free_energy.forces import at_rest
from hullward.thermo.free_energy.protocol import Protocol
from hullward.thermo.free_energy.results import FreeEnergy, Rejected
from hullward.thermo.phonons import mesh_modes

VOLUMES = np.linspace(0.97, 1.15, 10)  # over the volume at rest
_NOISE = 0.05  # THz
_EV_PER_THZ = units._hplanck * units.J * 1e12


def quasiharmonic_free_energy(
    dynamics: Dynamics, crystal: Atoms, protocol: Protocol, quantum: bool = False
) -> FreeEnergy:
    """G(T) as far up as the crystal has a stable volume. It has no statistical error, and no anharmonicity.

    The statistics are classical, as in dynamics, unless `quantum` is set.
    """
    cell = standard_cell(crystal)
    small = dynamics(cell)
    centring = symmetry(cell, RELAXED).international[0]
    cell = at_rest(small, cell)[0]
    counts = repeats(cell, protocol.atoms)
    temperatures = np.unique(np.linspace(protocol.low, protocol.high, 25))
    rows = []
    large: list[Forces] = []

    def set_up_once(supercell: Atoms) -> Forces:
        """The atoms are the same at every volume, and a program may have to be started for them."""
        large[:] = large or [dynamics(supercell)]
        return large[0]

    for ratio in VOLUMES:
        try:
            strained, energy = at_rest(small, scaled(cell, ratio), "shape")
        except Rejected:
            break
        frequencies, weights = mesh_modes(set_up_once, strained, counts, centring)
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
