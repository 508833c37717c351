"""Structure searches in the database: their plans, their rounds, and the forms that they leave."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ase import Atoms

from hullward.crystals.formulas import parse_formula
from hullward.db import store
from hullward.db.cache import cached
from hullward.db.calculations import ORDINARY, Calculation, Document, find_labels, labelled_atoms, method_id
from hullward.db.entries import is_force_field
from hullward.db.labelling import compute_missing
from hullward.db.references import load_reference
from hullward.db.structures import load_structures, save_structures
from hullward.engines import Engine, Task
from hullward.errors import HullwardError
from hullward.progress import log, progress
from hullward.schemas import Label, Method
from hullward.schemas.studies.searches import Exploration, Explored, SearchPlan, SearchRound
from hullward.screening.search.library import Frame, prototype_names
from hullward.screening.search.loop import Search
from hullward.screening.search.relaxers import Ceiling, End, Relaxer
from hullward.screening.search.target import Target
from hullward.thermo.entries import formula_of

_STORED_PROTOTYPES = 500


@dataclass
class LabelRelaxer(Relaxer):
    """With an engine whose calculations are worth keeping: each becomes a label, and none is given up."""

    engine: Engine
    timeout: float
    retry: bool
    threads: int = 1

    def _labels(self, frames: Sequence[Atoms], task: Task) -> list[Atoms | None]:
        method = method_id(self.engine)
        calculations = [Calculation(structure, method, task) for structure in save_structures(frames)]
        compute_missing({method: self.engine}, list(dict.fromkeys(calculations)), self.timeout, self.retry, 0)
        labels = find_labels(calculation.label for calculation in calculations)
        done = {key: label for key, label in labels.items() if label["status"] == "done"}
        found = dict(zip(done, labelled_atoms(done.values()), strict=True))
        return [found.get(calculation.label) for calculation in calculations]

    def relax(self, starts: Sequence[Atoms], ceiling: Ceiling) -> list[End | None]:
        ends = self._labels(starts, "full")
        return [None if atoms is None else End(atoms, atoms.get_potential_energy()) for atoms in ends]

    def statics(self, frames: Sequence[Atoms]) -> list[Atoms | None]:
        return self._labels(frames, "static")


def save_search_plan(target: Target, **inputs: object) -> SearchPlan:
    """The plan with these fields. Which stored structures serve as prototypes is settled when it is new."""

    def compute(plan: SearchPlan) -> None:
        reference = load_reference(plan.reference)
        own = [entry.structure for entry in reference.within(target.elements) if entry.structure]
        plan.stored = list(dict.fromkeys([*own, *_relaxed_by_dft(target)]))[:_STORED_PROTOTYPES]

    return cached(SearchPlan(target=target.name, max_atoms=target.max_atoms, **inputs), compute)


def _relaxed_by_dft(target: Target) -> list[str]:
    """Stored minima that are small enough, those that share most elements with the target first."""
    methods = (store.load(Method, method) for method in store.collection(Method).distinct("_id"))
    query = ORDINARY | {
        "method": {"$in": [method.id for method in methods if not is_force_field(method)]},
        "status": "done",
        "final_structure": {"$exists": True},
        "nsites": {"$lte": 4 * target.max_atoms},
    }
    shared = {"$size": {"$setIntersection": ["$elements", list(target.elements)]}}
    stages: list[Document] = [
        {"$match": query},
        {"$group": {"_id": "$final_structure", "shared": {"$first": shared}}},
        {"$sort": {"shared": -1, "_id": 1}},
        {"$limit": _STORED_PROTOTYPES},
    ]
    return [found["_id"] for found in store.collection(Label).aggregate(stages)]


def explore(plan: SearchPlan, relaxer: Relaxer, budget: int | None) -> Exploration:
    """Run the rounds that are not stored yet, and store the forms that they leave.

    A `budget` of relaxations is spent in full. With none, the search ends once it has settled.
    """
    target = Target.parse(plan.target, plan.max_atoms)
    known = [Frame.of(atoms) for atoms in load_structures([*plan.given, *plan.stored])]
    published = load_reference(plan.reference).within(target.elements)
    hints = target.compositions(entry.formula for entry in published)
    search = Search(target, plan.seed, plan.sources, known, hints, plan.teach)
    limit, last = budget or search.usual_budget, None

    def resume() -> None:
        if last and last.relaxed != search.relaxed:
            search.restore(store.load_arrays(last.arrays))

    def run(new: SearchRound) -> None:
        resume()
        search.run_round(relaxer, new.size)
        new.arrays, new.relaxed, new.settled = (
            store.save_arrays(search.to_arrays()),
            search.relaxed,
            search.settled(),
        )

    with progress(None, f"Relaxations of {target.name}", limit) as bar:
        while not last or not (last.relaxed >= limit or (last.settled and not budget)):
            size = min(search.round_size, limit - (last.relaxed if last else 0))
            last = cached(SearchRound(plan=plan.id, after=(last or plan).id, size=size), run)
            bar.update(size)

    def conclude(exploration: Exploration) -> None:
        resume()
        if not search.forms:
            raise HullwardError(
                f"none of the {search.relaxed:,} relaxations of {target.name} came to a crystal"
            )
        search.probe(search.lowest(), relaxer)
        store.save_rows(Explored, exploration.id, _rows(search))

    ending = "its lowest forms keep being found again" if last.settled else "its budget is spent"
    log.info("The search of %s ends after %s relaxations: %s", target.name, f"{last.relaxed:,}", ending)
    return cached(Exploration(plan=plan.id, last=last.id), conclude)


def _rows(search: Search) -> list[Explored]:
    forms = [(form, form.energy - search.floor(c)) for c, found in search.results().items() for form in found]
    frames = [form.atoms for form, _ in forms]
    return [
        Explored(
            structure=structure,
            formula=formula_of(form.atoms),
            e_above_own_hull=max(0.0, round(height, 7)),
            times_found=form.hits.total(),
            found_by=sorted(+form.hits),
            prototype_name=name or None,
            lowest_frequency=None if np.isnan(form.frequency) else form.frequency,
        )
        for (form, height), structure, name in zip(
            forms, save_structures(frames, "search"), prototype_names(frames), strict=True
        )
    ]


def best_forms(exploration: str, count: int | None = None) -> list[Document]:
    """The raw rows of the compounds nearest to the search's own hull; of an element if that is the target."""
    rows = list(store.load_rows(Explored, exploration))
    compounds = [row for row in rows if len(parse_formula(row["formula"])) > 1] or rows
    return sorted(compounds, key=lambda row: row["e_above_own_hull"])[:count]
