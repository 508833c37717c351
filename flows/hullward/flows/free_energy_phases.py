"""Phases as users name them: `Al`, `Ca:bcc`, `liquid:Al3Mg`, or a structure file with or without `NAME=`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ase import Atoms
from ase.build import bulk
from ase.data import atomic_numbers, covalent_radii

from hullward.crystals.formulas import (
    ATOMIC_NUMBERS,
    Amounts,
    conventional_formula,
    parse_element,
    parse_formula,
    reduced_formula,
)
from hullward.crystals.ground_states import ground_state
from hullward.crystals.supercells import conventional_cell, symmetry
from hullward.db.structures import save_structures
from hullward.errors import InputError

PhaseRequest = dict[str, Any]
"""`name`, `fractions` by element, and for a solid the id of its `structure`."""

MAX_ATOMS = 5000  # in a crystal's own cell
LATTICES = {"fcc": (225, 4), "bcc": (229, 2), "hcp": (194, 2), "diamond": (227, 8), "sc": (221, 1)}
_MELTING_SWELL = 1.12


def parse_phases(texts: Iterable[str]) -> Iterator[PhaseRequest]:
    for text in texts:
        head, _, tail = text.partition(":")
        if head.lower() == "liquid" and tail:
            yield liquid(parse_formula(tail), f"liquid {tail}")
        elif head.capitalize() in ATOMIC_NUMBERS and not Path(text).is_file():
            yield solid(element_crystal(parse_element(head), tail.lower()))
        else:
            yield from _in_file(text)


def _in_file(text: str) -> Iterator[PhaseRequest]:
    from hullward.io.structures import Reading, read_structures

    named = re.fullmatch(r"([^=/]+)=(.+)", text)
    name, path = (
        (named[1].strip(), Path(named[2])) if named and not Path(text).is_file() else (None, Path(text))
    )
    if not path.is_file():
        raise InputError(f"the phase {text!r} is neither a file nor of the forms Al, Ca:bcc and liquid:Al3Mg")
    frames = read_structures([path], Reading(labels=False))
    if name and frames[1:]:
        raise InputError(f"{path} holds {len(frames)} structures, so one name cannot stand for it")
    yield from (solid(atoms, name) for atoms in frames)


def liquid(amounts: Amounts, name: str) -> PhaseRequest:
    return {"name": name, "fractions": _fractions(amounts)}


def solid(atoms: Atoms, name: str | None = None) -> PhaseRequest:
    """It is stored as its standard cell, so that every setting of one crystal shares its free energy."""
    if len(atoms) > MAX_ATOMS:
        raise InputError(f"a phase's cell may have {MAX_ATOMS:,} atoms, not {len(atoms):,}")
    cell, found = conventional_cell(atoms), symmetry(atoms)
    amounts = cell.symbols.formula.count()
    formula = conventional_formula(reduced_formula(amounts))
    if len(amounts) == 1:
        known = (lattice for lattice, shape in LATTICES.items() if shape == (found.number, len(cell)))
        formula += f"_{next(known, found.number)}"
    structure = save_structures([cell], "standard cell")[0]
    return {"name": name or formula, "fractions": _fractions(amounts), "structure": structure}


def distinct(phases: Iterable[PhaseRequest]) -> list[PhaseRequest]:
    """Each phase once, under its last name. Different phases of one name are numbered."""
    unique = {phase.get("structure") or str(phase["fractions"]): phase for phase in phases}
    named: dict[str, PhaseRequest] = {}
    for phase in unique.values():
        name, number = phase["name"], 1
        while name.lower() in named:
            number += 1
            name = f"{phase['name']}_{number}"
        named[name.lower()] = phase | {"name": name}
    return list(named.values())


def element_crystal(symbol: str, lattice: str = "") -> Atoms:
    """The ground state, or another lattice at its volume."""
    if not lattice:
        return ground_state(symbol).atoms
    if lattice not in LATTICES:
        raise InputError(
            f"there is no lattice {lattice!r}. Choose from {', '.join(LATTICES)}, or give a file"
        )
    atoms = bulk(symbol, lattice, a=3.0, covera=1.633 if lattice == "hcp" else None)
    scale = (element_volume(symbol) * len(atoms) / atoms.get_volume()) ** (1 / 3)
    atoms.set_cell(atoms.cell.array * scale, scale_atoms=True)
    return atoms


def element_volume(symbol: str) -> float:
    """In Å³/atom, as a first guess. Molecules and loose layers count as packed spheres."""
    try:
        state = ground_state(symbol)
    except InputError:
        state = None
    if state and state.task == "full":
        return float(state.atoms.get_volume() / len(state.atoms))
    return max(8.0, 6.5 * float(covalent_radii[atomic_numbers[symbol]]) ** 3)


def liquid_volume(fractions: Amounts) -> float:
    return _MELTING_SWELL * sum(share * element_volume(symbol) for symbol, share in fractions.items())


def _fractions(amounts: Amounts) -> dict[str, float]:
    return {s: round(amounts[s] / sum(amounts.values()), 12) for s in sorted(amounts) if amounts[s]}
