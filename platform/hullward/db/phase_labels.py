"""A method's labels as the entries of a hull: the lowest of each composition, as formation energies."""

import math
from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from ase import Atoms

from hullward.crystals.formulas import parse_formula
from hullward.crystals.prototypes.prototype import Prototype, get_prototype
from hullward.crystals.supercells import space_group
from hullward.db import store
from hullward.db.structures import load_structures
from hullward.engines.base import RELAXATION_LIMITS
from hullward.errors import InputError, ScaleError
from hullward.schemas import Dataset, Label, Method
from hullward.thermo.entries import LABEL, Entry, formation_entries, subsystems
from hullward.thermo.scales import conversion

_LOWEST_CHECKED = 10  # labels of an element, among which its ground state is sought
_AT_REST = max(limits.get("max_force", 0.0) for limits in RELAXATION_LIMITS.values())  # eV/Å
# Their shift between scales depends on their neighbours: oxide or peroxide, sulphide or sulphate.
_SHIFTED_BY_GEOMETRY = ["O", "S"]
_GEOMETRY = {"$ifNull": ["$final_structure", "$structure"]}


def _done_in(elements: Sequence[str]) -> dict[str, Any]:
    return {"chemsys": {"$in": subsystems(elements)}, "status": "done"}


def labelling_methods(elements: Sequence[str]) -> list[Method]:
    """The methods that have a label within these elements."""
    used = store.collection(Label).distinct("method", _done_in(elements))
    return [store.load(Method, method) for method in sorted(used)]


def label_entries(
    elements: Sequence[str], method: Method, scale: str, notes: list[str], asked: bool
) -> list[Entry]:
    """The method's lowest label of each composition, as they compare on `scale`."""
    try:
        shift = conversion(method.scale, scale)
    except ScaleError as error:
        raise ScaleError(f"{error}. If they are plain PBE, add --method {method.name} --scale pbe") from None
    query = _done_in(elements) | {"method": method.id}
    converts = shift.source != shift.target
    stated = _contenders(query | {"formation": {"$exists": True}}, "$formation.energy", converts)
    entries = [_entry(label, method) for label in stated]
    totals = _contenders(query | {"energy": {"$exists": True}}, {"$divide": ["$energy", "$nsites"]}, converts)
    zeros = {label["formula"] for label in totals if len(label["elements"]) == 1}
    for symbol in sorted(s for s in zeros if not _has_ground_state(s, query)):
        fate = (
            "is its zero" if asked else "is not taken for its zero unless you name the method with --method"
        )
        notes.append(
            f"{method.name} has no label of the usual ground state of {symbol}. Its lowest {symbol} {fate}"
        )
        zeros -= set() if asked else {symbol}
    usable = [label for label in totals if zeros.issuperset(label["elements"])]
    entries += formation_entries(_entry(label, method) for label in usable)
    formulas = {entry.formula for entry in entries}
    if lost := sorted({label["formula"] for label in totals if len(label["elements"]) > 1} - formulas):
        reason = f"{method.name} has no ground state of {', '.join(sorted(set(elements) - zeros))}"
        if asked and not any(len(parse_formula(formula)) > 1 for formula in formulas):
            raise InputError(f"{reason}, so its labels have no formation energy. Label the elements too")
        notes.append(f"{reason}, so these are left out: {', '.join(lost[:10])}{' …' * (len(lost) > 10)}")
    sited, prototype = {label["_id"]: label for label in stated}, cache(_prototype)
    geometries = load_structures([entry.structure for entry in entries if entry.structure])

    def converted(entry: Entry) -> Entry:
        if entry.structure:
            return entry._replace(e_form=entry.e_form + shift.of_structure(next(geometries)))
        label = sited[entry.id]
        return entry._replace(
            e_form=entry.e_form + shift.of_sites(prototype(label["prototype"]), label["sites"])
        )

    lowest: dict[str, Entry] = {}
    for entry in map(converted, entries):
        if entry.formula not in lowest or entry.e_form <= lowest[entry.formula].e_form:
            lowest[entry.formula] = entry
    return reached(list(lowest.values()), scale, notes)


def _contenders(query: dict[str, Any], per_atom: Any, converts: bool) -> list[dict[str, Any]]:
    """The lowest raw label of each composition, and those that a conversion could put below it.

    The latter must be at rest: a peroxide with a stretched bond would pass for an oxide, whose shift
    far outweighs the strain.
    """
    lowest = _lowest(query, per_atom)
    if not converts:
        return lowest
    strained = [
        {"forces": {"$elemMatch": {"$elemMatch": f}}} for f in ({"$gt": _AT_REST}, {"$lt": -_AT_REST})
    ]
    compounds = {"elements": {"$in": _SHIFTED_BY_GEOMETRY}, "elements.1": {"$exists": True}}
    rivals = _lowest(query | compounds | {"$nor": strained}, per_atom, _GEOMETRY)
    known = {label["_id"] for label in lowest}
    return sorted((label for label in rivals if label["_id"] not in known), key=itemgetter("_id")) + lowest


def _lowest(query: dict[str, Any], per_atom: Any, each: Any = "$formula") -> list[dict[str, Any]]:
    """Of `each` composition or geometry, the raw label with the least `per_atom`, which it holds as
    `value`.
    """
    fields = dict.fromkeys(
        ("formula", "elements", "structure", "final_structure", "prototype", "sites", "energy"), 1
    )
    stages: list[dict[str, Any]] = [
        {"$match": query},
        {"$project": fields | {"value": per_atom}},
        {"$sort": {"value": 1, "_id": 1}},
        {"$group": {"_id": each, "label": {"$first": "$$ROOT"}}},
    ]
    return [group["label"] for group in store.collection(Label).aggregate(stages, allowDiskUse=True)]


def _entry(label: dict[str, Any], method: Method) -> Entry:
    structure = label.get("final_structure", label["structure"] if "energy" in label else "")
    return Entry(label["formula"], label["value"], LABEL, method.name, label["_id"], structure)


def _has_ground_state(symbol: str, query: dict[str, Any]) -> bool:
    """Whether one of the lowest labels of an element is the crystal that the tables take for its zero."""
    from hullward.crystals.ground_states import ground_state

    try:
        expected: Atoms = ground_state(symbol).atoms
    except InputError:
        return False
    stages: list[dict[str, Any]] = [
        {"$match": query | {"chemsys": symbol, "energy": {"$exists": True}}},
        {
            "$group": {
                "_id": _GEOMETRY,
                "value": {"$min": {"$divide": ["$energy", "$nsites"]}},
            }
        },
        {"$sort": {"value": 1, "_id": 1}},
        {"$limit": _LOWEST_CHECKED},
    ]
    lowest = load_structures(group["_id"] for group in store.collection(Label).aggregate(stages))
    volume, group = expected.get_volume() / len(expected), space_group(expected)
    return any(space_group(a) == group and abs(a.get_volume() / len(a) / volume - 1) < 0.1 for a in lowest)


def _prototype(name: str) -> Prototype:
    """A prototype that came from a file is kept with the data sets that use it."""
    dataset = store.collection(Dataset).find_one({"details.prototype.name": name})
    return Prototype.from_dict(dataset["details"]["prototype"]) if dataset else get_prototype(name)


def reached(entries: list[Entry], scale: str, notes: list[str]) -> list[Entry]:
    """The entries that have an energy on the scale. A note counts the others."""
    if lost := [entry for entry in entries if math.isnan(entry.e_form)]:
        notes.append(
            f"{len(lost)} crystals of {lost[0].source} are left out: the scale {scale} treats them with +U"
        )
    return [entry for entry in entries if not math.isnan(entry.e_form)]
