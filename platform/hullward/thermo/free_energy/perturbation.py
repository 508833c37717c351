"""Snapshots of a potential's dynamics, and the way from its free energy to that of a better engine."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from ase import Atoms, units

from hullward.crystals.cells import block
from hullward.crystals.forces import Dynamics
from hullward.crystals.phases import NamedPhase, melt_volume
from hullward.thermo.free_energy.dynamics import CRYSTAL_FRICTION, FRICTION, Langevin
from hullward.thermo.free_energy.forces import at_rest
from hullward.thermo.free_energy.integration import fluid_cell
from hullward.thermo.free_energy.results import FreeEnergy, Rejected
from hullward.thermo.free_energy.watches import CrystalWatch, LiquidWatch

_SETTLING, _APART = 200, 30  # steps; an atom vibrates once in 25
_SWAPPED = 0.1  # of the atoms of a crystal with antisites
_LEAST = 3  # snapshots for a variance


class Snapshot(NamedTuple):
    """`energy` is that of the potential that ran, in eV for the whole cell."""

    atoms: Atoms
    kelvin: float
    energy: float


def snapshots(
    dynamics: Dynamics,
    phase: NamedPhase,
    size: int,
    temperatures: Sequence[float],
    count: int,
    seed: int,
    swap: Sequence[str] = (),
    watched: bool = True,
) -> list[Snapshot]:
    """`count` states of a crystal or melt in about `size` atoms and at zero pressure, at each temperature.

    They end where the potential breaks down or, if `watched`, where the phase turns into another. With two
    elements to `swap`, a tenth of a crystal's atoms are turned into the other one.
    """
    rng, found = np.random.default_rng(seed), list[Snapshot]()
    with suppress(Rejected):
        if phase.atoms is None:
            atoms = fluid_cell(phase.fractions, melt_volume(phase.fractions), size, temperatures[0], rng)
        else:
            atoms = block(phase.atoms, size)
            atoms = at_rest(dynamics(atoms), atoms)[0]
            for index in rng.permutation(len(atoms))[: round(_SWAPPED * len(atoms))] if swap else ():
                atoms.symbols[index] = swap[atoms.symbols[index] == swap[0]]
        # So small a crystal would shear if its shape were free.
        state = Langevin(dynamics(atoms), atoms, temperatures[0], rng, "volume")
        state.friction = FRICTION if phase.atoms is None else CRYSTAL_FRICTION
        watch = LiquidWatch(state.spacing) if phase.atoms is None else CrystalWatch(atoms)
        for kelvin in temperatures:
            state.set_temperature(kelvin)
            state.run(_SETTLING)
            for _ in range(count):
                state.run(_APART)
                if watched:
                    watch(state)
                found.append(Snapshot(state.atoms, kelvin, state.now.energy))
    return found


def probing_temperatures(energy: FreeEnergy) -> list[float]:
    """Two within the sampled range: the one at which the phase is safer comes first."""
    start, end = energy.temperatures[[-1, 0] if energy.liquid else [0, -1]]
    return [float(round(start + share * (end - start))) for share in (0.15, 0.75)]


class Shift(NamedTuple):
    """The better engine's Gibbs energy less the potential's, with one standard deviation, in eV/atom."""

    kelvin: float
    value: float
    error: float


def shifts(kelvins: np.ndarray, gaps: np.ndarray, size: int) -> list[Shift]:
    """By perturbation to second order, from the `gaps` (n,) in eV between the two energies of snapshots.

    These were taken at `kelvins` (n,) in cells of `size` atoms. The second order is also counted as an error,
    for the orders that are left out.
    """
    found = []
    for kelvin in np.unique(kelvins).tolist():
        if len(own := gaps[kelvins == kelvin]) >= _LEAST:
            variance = own.var(ddof=1)
            second = variance / (2 * units.kB * kelvin)
            error = np.sqrt(variance / len(own) + second**2)
            found.append(Shift(kelvin, float(own.mean() - second) / size, float(error) / size))
    return found


def perturbed(energy: FreeEnergy, found: Sequence[Shift]) -> FreeEnergy:
    """The free energy of the better engine. Two shifts give a line in temperature, and one a constant."""
    if not found:
        return energy
    kelvins, values, errors = np.transpose(found)
    design = np.vander(energy.temperatures, len(found)) @ np.linalg.inv(np.vander(kelvins))
    return replace(
        energy,
        values=energy.values + design @ values,
        covariance=energy.covariance + design * errors**2 @ design.T,
    )
