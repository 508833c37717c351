"""Band gaps, charges and phonons of validated crystals. Each calculation is a label, so none is repeated."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms
from jobflow import Flow, Maker, job

from hullward.db import store
from hullward.db.calculations import Calculation, Document, find_labels, method_id, save_work
from hullward.db.structures import load_structures, save_structures
from hullward.engines import Engine, Task
from hullward.flows.label import LabelMaker
from hullward.flows.validate import Crystal, load_crystals
from hullward.schemas import Result, content_id


@dataclass
class PropertiesMaker(Maker):
    """`phonons` is the supercell's size along each axis: 1 for the Γ point, 0 for no phonons."""

    name: str = "properties"
    gap: bool = False
    charges: bool = False
    phonons: int = 0
    labeller: LabelMaker = field(default_factory=LabelMaker)

    @property
    def tasks(self) -> list[Task]:
        asked: dict[Task, bool] = {"gap": self.gap, "charges": self.charges}
        return [task for task, wanted in asked.items() if wanted]

    def make(self, crystals: str, after: Any = None) -> Flow:
        """For crystals that `ValidateMaker` has relaxed, or will have `after` an output.

        The flow's output is the id of the result that `gather_properties` stores.
        """
        first = plan_properties(crystals, self, after)
        computed = self.labeller.make(first.output)
        second = plan_displacements(crystals, self, computed.output)
        displaced = self.labeller.make(second.output)
        result = gather_properties(crystals, self, displaced.output)
        return Flow([first, computed, second, displaced, result], output=result.output, name=self.name)


@dataclass(frozen=True)
class _Relaxed:
    """A validated crystal and the id of its relaxed structure."""

    crystal: Crystal
    structure: str

    @property
    def phonon_engine(self) -> Engine:
        return self.crystal.engine.for_phonons()

    def calculation(self, task: Task) -> Calculation:
        return Calculation(self.structure, method_id(self.crystal.engine), task)

    @property
    def refinement(self) -> Calculation:
        """Phonons need a closer minimum than a formation energy does."""
        return Calculation(self.structure, method_id(self.phonon_engine), "full")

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


def _relaxed(crystals: str) -> Iterator[_Relaxed]:
    members = load_crystals(crystals)
    labels = find_labels(crystal.formation.label for crystal in members)
    for crystal in members:
        if label := labels.get(crystal.formation.label):
            yield _Relaxed(crystal, label["final_structure"])


@job
def plan_properties(crystals: str, maker: PropertiesMaker, _after: Any) -> str:
    members = list(_relaxed(crystals))
    engines = [member.crystal.engine for member in members]
    calculations = [member.calculation(task) for member in members for task in maker.tasks]
    if maker.phonons:
        engines += (member.phonon_engine for member in members)
        calculations += (member.refinement for member in members)
    return save_work(engines, calculations)


@job
def plan_displacements(crystals: str, maker: PropertiesMaker, _after: Any) -> str:
    members = list(_relaxed(crystals)) if maker.phonons else []
    calculations = (calculation for member in members for calculation in member.displacements(maker.phonons))
    return save_work((member.phonon_engine for member in members), calculations)


@job
def gather_properties(crystals: str, maker: PropertiesMaker, _after: Any) -> str:
    """Store a result with each formula's properties as its values, and phonopy's files as its arrays."""
    values: dict[str, Document] = {}
    files: dict[str, np.ndarray] = {}
    for member in _relaxed(crystals):
        formula = member.crystal.formula
        direct = [member.calculation(task) for task in maker.tasks]
        displaced = member.displacements(maker.phonons)
        labels = find_labels(
            c.label for c in (*direct, *displaced, *[member.refinement] * bool(maker.phonons))
        )
        found = values[formula] = {}
        if failures := [label for label in labels.values() if label["status"] == "failed"]:
            found["failure"] = "; ".join(
                f"{f['task']}: {f['failure']['cause']}: {f['failure']['message']}" for f in failures
            )
        for calculation in direct:
            properties = labels[calculation.label].get("properties", {})
            found |= {
                key: properties[key] for key in ("gap", "bader", "hirshfeld", "voronoi") if key in properties
            }
        forces = [labels[calculation.label].get("forces") for calculation in displaced]
        if displaced and all(forces):
            found["phonons"], text = _phonons(member, maker.phonons, forces)
            files[formula] = np.array(text.encode())
    arrays = store.save_arrays(files)
    inputs = {"crystals": crystals, "tasks": maker.tasks, "phonons": maker.phonons}
    identity = content_id("properties", inputs, values, arrays)
    return store.save(Result(id=identity, kind="properties", inputs=inputs, values=values, arrays=arrays))


def _phonons(member: _Relaxed, repeats: int, forces: list[Any]) -> tuple[Document, str]:
    from hullward.thermo.phonons import solve_phonons, stability

    atoms = member.refined()
    assert atoms is not None
    phonon = solve_phonons(atoms, repeats, [np.array(force) for force in forces])
    return stability(phonon), str(phonon.to_phonopy_yaml(settings={"force_constants": True}))
