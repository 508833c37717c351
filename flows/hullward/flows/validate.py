"""Validation: relax candidate crystals, and hold their formation energies against the hull."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from jobflow import Flow, Maker, job

from hullward.crystals.ground_states import ground_state
from hullward.crystals.prototypes.first_geometry import elpasolite_parameters, first_geometry, other_side
from hullward.crystals.prototypes.prototype import Prototype
from hullward.db import store
from hullward.db.calculations import Calculation, Document, find_labels, method_id, save_work, scale_of
from hullward.db.formations import Competition, formation_of, save_formation
from hullward.db.references import load_reference
from hullward.db.structures import load_structures, save_structures, site_document
from hullward.engines import Engine, load_engine
from hullward.flows.label import LabelMaker
from hullward.schemas import Method, Result, content_id

Sites = tuple[str, ...]


@dataclass(frozen=True)
class Crystal:
    """A filled prototype, and the engine whose method covers its elements."""

    prototype: Prototype
    sites: Sites
    engine: Engine

    @property
    def formula(self) -> str:
        return self.prototype.formula(self.sites)

    @property
    def document(self) -> Document:
        return site_document(self.prototype, self.sites)

    @property
    def formation(self) -> Calculation:
        return formation_of(self.document["_id"], method_id(self.engine))


def save_crystals(
    prototype: Prototype, fillings: Iterable[Sites], engine_for: Callable[[Sites], Engine]
) -> str:
    """Store the distinct crystals with their engines, once nothing is missing for any.

    Returns the list's name.
    """
    distinct: dict[Sites, Sites] = {}
    for sites in fillings:
        distinct.setdefault(prototype.canonical(sites), tuple(sites))
    for symbol in sorted({symbol for sites in distinct for symbol in sites}):
        ground_state(symbol)
    crystals = [[sites, engine_for(sites).spec] for sites in distinct.values()]
    return store.save_arrays({"json": np.array(json.dumps([prototype.as_dict(), crystals]).encode())})


def load_crystals(name: str) -> list[Crystal]:
    prototype, crystals = json.loads(store.load_arrays(name)["json"].item())
    return [
        Crystal(Prototype.from_dict(prototype), tuple(sites), load_engine(spec)) for sites, spec in crystals
    ]


@dataclass
class ValidateMaker(Maker):
    """Formation energies and hull distances for the crystals that `save_crystals` stored.

    An elpasolite is relaxed from the other side of x = ¼ as well where that could win, or with
    `both_sides` always.
    """

    name: str = "validate"
    labeller: LabelMaker = field(default_factory=LabelMaker)
    both_sides: bool = False

    def make(self, crystals: str, reference: str) -> Flow:
        """A flow whose output is the id of a result that `load_rows` reads. `reference` is an id, too."""
        first = plan_relaxations(crystals, self.both_sides)
        relaxed = self.labeller.make(first.output)
        second = plan_other_sides(crystals, self.both_sides, relaxed.output)
        relaxed_again = self.labeller.make(second.output)
        ranking = rank_crystals(crystals, reference, self.both_sides, relaxed_again.output)
        return Flow([first, relaxed, second, relaxed_again, ranking], output=ranking.output, name=self.name)


class _Plan:
    """The calculations behind the crystals that have no formation energy yet."""

    def __init__(self, crystals: Sequence[Crystal], both_sides: bool) -> None:
        known = find_labels((crystal.formation.label for crystal in crystals), ["properties"])

        def is_open(crystal: Crystal) -> bool:
            label = known.get(crystal.formation.label)
            return not label or (both_sides and label["properties"]["starts"] < 2)

        self.open = list(filter(is_open, crystals))
        self.both_sides = both_sides
        self._element = cache(self._save_element)

    @staticmethod
    def _save_element(symbol: str, method: str) -> Calculation:
        state = ground_state(symbol)
        return Calculation(
            save_structures([state.atoms], "ground state", name=state.name)[0], method, state.task
        )

    def elements(self, crystal: Crystal) -> dict[str, Calculation]:
        return {symbol: self._element(symbol, crystal.formation.method) for symbol in crystal.sites}

    def first(self, crystal: Crystal) -> Calculation:
        atoms = first_geometry(crystal.prototype, crystal.prototype.canonical(crystal.sites))
        return Calculation(save_structures([atoms], "first geometry")[0], crystal.formation.method, "full")

    def starts(self, crystal: Crystal) -> list[Calculation]:
        """The first relaxation and, once its end is known, any from the other side."""
        first = self.first(crystal)
        label = find_labels([first.label]).get(first.label, {})
        if label.get("status") == "done":
            relaxed = next(load_structures([label["final_structure"]]))
            if atoms := other_side(crystal.prototype, relaxed, self.both_sides):
                start = save_structures([atoms], "other side", parent=label["final_structure"])[0]
                return [first, first._replace(structure=start)]
        return [first]

    def save(self, calculations: Iterable[Calculation]) -> str:
        return save_work(
            {crystal.formation.method: crystal.engine for crystal in self.open}.values(), calculations
        )


@job
def plan_relaxations(crystals: str, both_sides: bool) -> str:
    """The work of relaxing each crystal from its first geometry, and each element."""
    plan = _Plan(load_crystals(crystals), both_sides)
    return plan.save(
        c for crystal in plan.open for c in (plan.first(crystal), *plan.elements(crystal).values())
    )


@job
def plan_other_sides(crystals: str, both_sides: bool, _after: Any) -> str:
    """The work of relaxing from across x = ¼."""
    plan = _Plan(load_crystals(crystals), both_sides)
    return plan.save(calculation for crystal in plan.open for calculation in plan.starts(crystal)[1:])


@job
def rank_crystals(crystals: str, reference: str, both_sides: bool, _after: Any) -> str:
    """Store the formation energies, then a table of where each crystal lies."""
    members = load_crystals(crystals)
    plan = _Plan(members, both_sides)
    failures = {crystal.sites: _conclude(crystal, plan) for crystal in plan.open}
    labels = find_labels(crystal.formation.label for crystal in members)
    competition = Competition(load_reference(reference), {symbol for c in members for symbol in c.sites})
    rows = []
    for crystal in members:
        row: dict[str, Any] = {
            "formula": crystal.formula,
            **dict(zip(crystal.prototype.sites, crystal.sites, strict=True)),
        }
        if failure := failures.get(crystal.sites):
            row |= {"status": "failed", "failure": failure}
        else:
            label = labels[crystal.formation.label]
            row |= _describe(crystal, label) | competition.place(label)
        rows.append(row)
    rows.sort(key=lambda row: row.get("e_above_hull", np.inf))
    table = store.save_arrays({"json": np.array(json.dumps(rows).encode())})
    inputs = {"crystals": crystals, "reference": reference}
    return store.save(
        Result(id=content_id("validation", inputs, table), kind="validation", inputs=inputs, arrays=table)
    )


def load_rows(result: str) -> list[dict[str, Any]]:
    """One row per crystal, nearest the hull first."""
    return json.loads(store.load_arrays(store.load(Result, result).arrays)["json"].item())


def _conclude(crystal: Crystal, plan: _Plan) -> str | None:
    """Store the crystal's formation energy, or say which calculation failed."""
    starts, elements = plan.starts(crystal), plan.elements(crystal)
    labels = find_labels(calculation.label for calculation in (*starts, *elements.values()))
    for label in labels.values():
        if label["status"] == "failed":
            return f"{label['formula']}: {label['failure']['cause']}: {label['failure'].get('message')}"
    references = {symbol: labels[calculation.label] for symbol, calculation in elements.items()}
    save_formation(crystal.document, [labels[start.label] for start in starts], references)
    return None


def _describe(crystal: Crystal, label: Document) -> dict[str, Any]:
    atoms = next(load_structures([label["final_structure"]]))
    method = store.load(Method, label["method"])
    row = {
        "e_form": label["formation"]["energy"],
        "scale": scale_of(method),
        "volume": atoms.get_volume() / len(atoms),
        "starts": label["properties"]["starts"],
        "steps": label["steps"],
        "seconds": round(label["seconds"], 1),
        "method": method.name,
        "structure": label["final_structure"],
    }
    if crystal.prototype.name == "elpasolite":
        a, x = elpasolite_parameters(atoms)
        # The stored crystal has the lighter of A and B first; the row keeps the user's order.
        row |= {"a": a, "x": x if atoms.symbols[0] == crystal.sites[0] else 0.5 - x}
    return row
