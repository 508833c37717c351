"""Gibbs energies at zero pressure, from any engine's `dynamics`."""

from typing import TYPE_CHECKING

from hullward.lazy import on_first_use

if TYPE_CHECKING:
    from hullward.thermo.free_energy.forces import CalculatorForces
    from hullward.thermo.free_energy.integration import liquid_free_energy, solid_free_energy
    from hullward.thermo.free_energy.protocol import Protocol
    from hullward.thermo.free_energy.results import FreeEnergy, Rejected, crossings

__all__ = [
    "CalculatorForces",
    "FreeEnergy",
    "Protocol",
    "Rejected",
    "crossings",
    "liquid_free_energy",
    "solid_free_energy",
]
__getattr__ = on_first_use(
    __name__,
    CalculatorForces="forces",
    FreeEnergy="results",
    Protocol="protocol",
    Rejected="results",
    crossings="results",
    liquid_free_energy="integration",
    solid_free_energy="integration",
)
