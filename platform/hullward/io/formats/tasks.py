"""atomate2's task documents, of VASP and of force fields, as the plain data that a JobStore holds.

No class that a document names is imported.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress

from hullward.crystals.checks import check_structure
from hullward.crystals.formulas import parse_element
from hullward.errors import InputError
from hullward.io.formats import vasp_tags
from hullward.io.reading import Reading, Run, labelled
from hullward.progress import log

Data = Mapping[str, Any]
_NAMED_FAULTS = 5


def task_frames(jobs: Iterable[Data], all_steps: bool = False) -> Iterator[Atoms]:
    """The checked, labelled structures in a JobStore's records.

    Jobs that are no calculation are passed over. Those that give no label, such as band structures, are
    left out and counted: a group's store always has some.
    """
    faults = []
    for job in jobs:
        task, where = job.get("output"), f"job {job.get('uuid')} ({job.get('name')})"
        if not isinstance(task, Mapping) or not (
            task.get("calcs_reversed") or task.get("ase_calculator_name")
        ):
            continue
        try:
            run = _vasp(task) if task.get("calcs_reversed") else _force_field(task, all_steps)
            frames = run.frames(where, Reading(all_steps=all_steps))
            for atoms in frames:
                check_structure(atoms, where)
                atoms.info |= {"source": where, "file": f"job:{job.get('uuid')}"}
        except InputError as error:
            faults.append(str(error) if where in str(error) else f"{where}: {error}")
        except (KeyError, TypeError, ValueError, IndexError) as error:
            faults.append(f"{where} is not a whole task document of VASP or a force field: {error!r:.80}")
        else:
            yield from frames
    if faults:
        log.warning("Left out %d calculations:\n  %s", len(faults), "\n  ".join(faults[:_NAMED_FAULTS]))


def dict_atoms(structure: Data) -> Atoms:
    """The geometry in the dict form of a pymatgen structure."""
    species = [site["species"] for site in structure["sites"]]
    if any(len(held) != 1 or abs(held[0].get("occu", 1) - 1) > 1e-6 for held in species):
        raise InputError("its structure has partly occupied sites")
    return Atoms(
        [parse_element(held[0]["element"]) for held in species],
        cell=structure["lattice"]["matrix"],
        scaled_positions=[site["abc"] for site in structure["sites"]],
        pbc=structure["lattice"].get("pbc", True),
    )


def _vasp(task: Data) -> Run:
    """A task may have several runs, as a double relaxation has."""
    steps: list[Atoms | None] = []
    for calculation in reversed(task["calcs_reversed"]):
        given, output = calculation["input"], calculation["output"]
        tags = vasp_tags.used(given["incar"], given["parameters"])
        titles = [potcar["titel"] for potcar in given["potcar_spec"]]
        # pymatgen sets the charge if it finds the POTCAR. Failing that, NELECT may hide one.
        charge = output["structure"].get("charge") or 0
        info = vasp_tags.described(calculation["vasp_version"], tags, titles, charge)
        if "NELECT" in given["incar"] and not charge:
            info["settings"]["NELECT"] = given["incar"]["NELECT"]
        if not output.get("ionic_steps"):
            raise InputError("it keeps no ionic steps. Import its vasprun.xml")
        for step in output["ionic_steps"]:
            atoms = dict_atoms(step["structure"])
            atoms.info = dict(info)
            labels = vasp_tags.step_labels(step, tags, atoms.get_volume())
            steps.append(labelled(atoms, **labels) if labels else None)
    return Run(steps, objection=vasp_tags.objection(tags))


def _force_field(task: Data, all_steps: bool) -> Run:
    name, version = task["ase_calculator_name"], task.get("forcefield_version")
    settings = {"calculator": name} | ({"version": version} if version else {})
    earlier = task["output"].get("ionic_steps") if all_steps else None
    kept = [step for step in earlier if step.get("mol_or_struct")] if isinstance(earlier, list) else []
    steps: list[Atoms | None] = []
    # The steps end with the output, once or twice.
    for step in (*(step for step in kept if step["energy"] != task["output"]["energy"]), task["output"]):
        if "lattice" not in (structure := step.get("mol_or_struct") or step["structure"]):
            raise InputError("it is of a molecule, which has no cell")
        atoms = dict_atoms(structure)
        atoms.info = {"program": name, "settings": settings}
        # atomate2 keeps the stress as VASP does: in kbar, with compression positive.
        stress = step.get("stress")
        stress = -vasp_tags.KBAR * full_3x3_to_voigt_6_stress(np.array(stress)) if stress else None
        steps.append(labelled(atoms, step["energy"], step.get("forces"), stress))
    return Run(steps)
