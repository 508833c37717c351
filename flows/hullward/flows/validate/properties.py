"""Band gaps, charges and phonons of validated crystals. Each calculation is a label, so none is repeated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms

from hullward.db import store
from hullward.db.calculations import Calculation, Document, find_labels, method_id, save_work
from hullward.db.structures import load_structures, save_structures
from hullward.db.validations import Plan
from hullward.engines import Engine, Task
from hullward.flows.validate.steps import conclude

CHARGES = ("bader", "hirshfeld", "voronoi")


@dataclass(frozen=True)
class _Relaxed:
    """The id of a validated crystal's relaxed structure, and its engine."""

    structure: str
    engine: Engine

    def calculation(self, task: Task) -> Calculation:
        return Calculation(self.structure, method_id(self.engine), task)

    @property
    def refinement(self) -> Calculation:
        """Phonons need a closer minimum than a formation energy does."""
        return Calculation(self.structure, method_id(self.engine.for_phonons()), "full")

    def refined(self) -> Atoms | None:
        label = find_labels([self.refinement.label])[self.refinement.label]
        return next(load_structures([label["final_structure"]])) if label["status"] == "done" else None

    def displacements(self, repeats: int) -> list[Calculation]:
        from hullward.thermo.phonons import supercells

        atoms = self.refined() if repeats else None
        if atoms is None:
            return []
        ids = save_structures(supercells(atoms, repeats), "phonon supercell", parent=atoms.info["structure"])
        return [Calculation(structure, self.refinement.method) for structure in ids]


def _relaxed(plan_id: str, both_sides: bool) -> list[_Relaxed]:
    plan = Plan.load(plan_id)
    failures = conclude(plan, both_sides)
    formations = (crystal.formation.label for crystal in plan.crystals if crystal not in failures)
    labels = find_labels(formations, ["final_structure", "method"]).values()
    return [_Relaxed(label["final_structure"], plan.engines[label["method"]]) for label in labels]


def plan_properties(plan: str, both_sides: bool, tasks: Sequence[Task], phonons: int, *_after: Any) -> str:
    """Store the work of these tasks, and for phonons that of a closer relaxation. Returns its id."""
    members = _relaxed(plan, both_sides)
    engines = [member.engine for member in members]
    calculations = [member.calculation(task) for member in members for task in tasks]
    if phonons:
        engines += [engine.for_phonons() for engine in engines]
        calculations += (member.refinement for member in members)
    return save_work({method_id(engine): engine for engine in engines}.values(), calculations)


def plan_displacements(plan: str, both_sides: bool, phonons: int, *_after: Any) -> str:
    """Store the work of the displaced supercells, `phonons` cells along each axis. Returns its id."""
    calculations = [c for member in _relaxed(plan, both_sides) for c in member.displacements(phonons)]
    return save_work((engine.for_phonons() for engine in Plan.load(plan).engines.values()), calculations)


def property_fields(structure: str, engine: Engine, tasks: Sequence[Task], phonons: int) -> Document:
    """What those calculations add to the row of the crystal with this relaxed structure."""
    member, found = _Relaxed(structure, engine), dict[str, Any]()
    direct, displaced = [member.calculation(task) for task in tasks], member.displacements(phonons)
    labels = find_labels(c.label for c in (*direct, *displaced, *[member.refinement] * bool(phonons)))
    if failures := [label for label in labels.values() if label["status"] == "failed"]:
        found["failure"] = "; ".join(
            f"{f['task']}: {f['failure']['cause']}: {f['failure']['message']}" for f in failures
        )
    for calculation in direct:
        properties = labels[calculation.label].get("properties", {})
        found |= {key: properties[key] for key in ("gap", *CHARGES) if key in properties}
    forces = [labels[calculation.label].get("forces") for calculation in displaced]
    if displaced and all(forces) and (atoms := member.refined()):
        from hullward.thermo.phonons import solve_phonons, stability

        phonon = solve_phonons(atoms, phonons, list(map(np.array, forces)))
        verdict, text = stability(phonon), str(phonon.to_phonopy_yaml(settings={"force_constants": True}))
        found |= {key: verdict[key] for key in ("lowest_frequency", "gamma_frequencies")}
        found |= {
            "phonons": verdict["verdict"],
            "arrays": store.save_arrays({"yaml": np.array(text.encode())}),
        }
    return found
