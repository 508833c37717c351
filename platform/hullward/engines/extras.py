"""Refusing a structure that states something which an engine would ignore."""

from collections.abc import Collection

from ase import Atoms

from hullward.crystals.extras import extras
from hullward.errors import InputError

# The relaxer holds fixed atoms for every engine, so they are never refused.
_REFUSALS = {
    "open": "a structure that is not periodic in all three directions. To compute it with its periodic "
    'images, give it enough vacuum and set pbc="T T T"',
    "charges": "atoms with initial charges. Remove them to compute neutral atoms",
    "charge": "a charged cell. Remove its key `charge` to compute the neutral one",
    "spin": "a given spin multiplicity. Remove the key `spin`, and give initial moments if it is magnetic",
}


def refuse_others(atoms: Atoms, honoured: Collection[str], engine: str) -> None:
    """Raise an error if the structure states something that the engine would ignore."""
    for key in extras(atoms):
        if key in _REFUSALS and key not in honoured:
            raise InputError(f"the engine {engine} cannot compute {_REFUSALS[key]}")
