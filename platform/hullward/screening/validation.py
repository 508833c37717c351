"""The verdict on relaxed crystals: where each lies against the hull, and which are the same."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from ase import Atoms

from hullward.crystals.formulas import parse_formula
from hullward.crystals.orbits import smallest_cell, space_group_of
from hullward.crystals.prototypes.first_geometry import elpasolite_parameters
from hullward.crystals.prototypes.prototype import NAMED, Prototype
from hullward.crystals.symmetry import standard_cell
from hullward.screening.known import anchors, known_energy
from hullward.screening.twins import find_twins
from hullward.thermo.distances import Placement, snapped
from hullward.thermo.entries import Entry
from hullward.thermo.hull import Hull
from hullward.thermo.simplex import MAX_ELEMENTS

Fields = dict[str, Any]
_FIRST_CUBIC = 195  # space group


def place_crystals(
    ours: Sequence[Entry],
    rivals: Sequence[Entry],
    reference: Hull,
    load: Callable[[list[str]], Iterable[Atoms]],
) -> tuple[list[Fields], list[int]]:
    """Hold relaxed crystals against the hull of the reference and of each other.

    Args:
        ours: The crystals, with the energies that their methods gave.
        rivals: All computed crystals that compete, on the reference's scale. Those of ours that are not
            among them, by their ids, have no comparable reference.
        reference: The reference's hull.
        load: Gives stored geometries by their ids.

    Returns:
        For each of ours, the columns of `Placement`, with those about a known composition; and the index
        of the lowest of ours that is the same crystal.
    """
    competing = {e.id: e for e in rivals if math.isfinite(e.e_form) and _fits(e)}
    entries = list(({entry.id: entry for entry in ours} | competing).values())
    twin_of = {e.id: entries[twin] for e, twin in zip(entries, find_twins(entries, load), strict=True)}
    lowest: dict[str, int] = {}
    for index in sorted(range(len(ours)), key=lambda index: ours[index].e_form):
        lowest.setdefault(twin_of[ours[index].id].id, index)

    # One crystal does not compete with itself, from wherever it was relaxed and by whichever method.
    names = {e.crystal: twin_of[e.id].crystal for e in entries if twin_of[e.id] is not e}
    shifts = anchors(competing.values(), reference)

    def anchor(entry: Entry) -> Entry:
        twin, key = twin_of[entry.id], (entry.formula, entry.source)
        # Two relaxations of one crystal by one method get one verdict.
        energy = twin.e_form if twin.source == entry.source and twin.id in competing else entry.e_form
        return entry._replace(
            e_form=energy + shifts.get(key, 0.0), crystal=names.get(entry.crystal, entry.crystal)
        )

    anchored = {identity: anchor(entry) for identity, entry in competing.items()}
    hull = reference.including(anchored.values())

    def place(entry: Entry) -> Fields:
        placed = hull.place(anchored[entry.id]) if entry.id in anchored else Placement()
        if placed.e_above_reference_hull is None:
            known = known_energy(entry.formula, reference) if _fits(entry) else None
            return Placement(e_form_known=known).columns() | {"known": known is not None}
        shift = anchored[entry.id].e_form - competing[entry.id].e_form
        fields = placed.columns() | {
            "e_form_reference_scale": competing[entry.id].e_form,
            "e_above_reference_hull": snapped(placed.e_above_reference_hull - shift),
            "known": placed.e_form_known is not None,
        }
        if placed.e_form_known is not None:
            own = reference.place(Entry(entry.formula, placed.e_form_known))
            fields["e_decomposition_known"] = own.e_decomposition
            fields["matches_known"] = not snapped(anchored[entry.id].e_form - placed.e_form_known)
        return fields

    return list(map(place, ours)), [lowest[twin_of[entry.id].id] for entry in ours]


def _fits(entry: Entry) -> bool:
    return len(parse_formula(entry.formula)) <= MAX_ELEMENTS


def describe_cell(atoms: Atoms, prototype: Prototype | None = None, sites: Sequence[str] = ()) -> Fields:
    """A relaxed cell's volume (Å³/atom) and space group; for an elpasolite with these sites also a and x."""
    fields: Fields = {"volume": float(atoms.get_volume()) / len(atoms)}
    if prototype and sites and prototype.name == "elpasolite":
        a, x = elpasolite_parameters(atoms)
        # The stored crystal has the lighter of A and B first; the row keeps the user's order.
        fields |= {"a": a, "x": x if atoms.symbols[0] == sites[0] else 0.5 - x}
    number, symbol = (prototype and sites and _fixed_group(prototype)) or space_group_of(atoms)
    return fields | {"space_group": symbol, "space_group_number": number}


def describe_lattice(atoms: Atoms) -> Fields:
    """A crystal's space group, and the `lattice` of its conventional cell: lengths (Å), then angles (°)."""
    number, symbol = space_group_of(atoms)
    if number >= _FIRST_CUBIC:
        # spglib is slowest where there is least to work out.
        volume = smallest_cell(atoms)[0].get_volume() * {"P": 1, "I": 2, "F": 4}[symbol[0]]
        lattice = [*[volume ** (1 / 3)] * 3, 90.0, 90.0, 90.0]
    else:
        lattice = list(standard_cell(atoms).cell.cellpar())
    return {
        "space_group": symbol,
        "space_group_number": number,
        "lattice": [round(float(x), 4) for x in lattice],
    }


@cache
def _fixed_group(prototype: Prototype) -> tuple[int, str] | None:
    """The group of a named cubic prototype. A relaxation loses no symmetry, and these can gain none."""
    if prototype not in NAMED.values():
        return None
    group = space_group_of(prototype.build(["Li", "Na", "K", "F"][: len(prototype.counts)]))
    return group if group[0] >= _FIRST_CUBIC else None
