"""Reading vasprun.xml."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase.stress import full_3x3_to_voigt_6_stress
from ase.units import GPa

from hullward.engines.base import Result

# The tags that change an energy and do not depend on the structure.
PHYSICAL_TAGS = (
    "ENCUT",
    "GGA",
    "METAGGA",
    "LHFCALC",
    "IVDW",
    "LASPH",
    "PREC",
    "ISMEAR",
    "SIGMA",
    "KSPACING",
    "LSORBIT",
)
# These tell one hybrid or mixed functional from another. They count only where the INCAR sets them.
_FUNCTIONAL_TAGS = ("AEXX", "HFSCREEN", "XC", "XC_C", "LIBXC1", "LIBXC2", "LUSE_VDW")
_KBAR = 0.1 * GPa


@dataclass(frozen=True)
class VaspRun:
    """`steps` holds each ionic step, or None where its electronic steps ran out."""

    steps: list[Result | None]
    settings: dict[str, Any]
    pseudopotentials: dict[str, str]


def read_vasprun(path: Path) -> VaspRun:
    from pymatgen.io.vasp.outputs import Vasprun

    with warnings.catch_warnings(action="ignore"):
        run = Vasprun(path, parse_dos=False, parse_eigen=False, parse_potcar_file=False)
    steps: list[Result | None] = []
    for step in run.ionic_steps:
        if not 0 < len(step["electronic_steps"]) < run.parameters["NELM"]:
            steps.append(None)
            continue
        atoms = step["structure"].to_ase_atoms(msonable=False)
        atoms.constraints = []
        # VASP counts compression as positive, and adds the PV term of PSTRESS to an ionic step's energy.
        stress = -_KBAR * full_3x3_to_voigt_6_stress(np.array(step.get("stress", np.zeros((3, 3)))))
        energy = step["e_fr_energy"] - run.parameters.get("PSTRESS", 0) * _KBAR * atoms.get_volume()
        lacking = {} if "stress" in step else {"no_stress": True}
        steps.append(
            Result(atoms, energy, np.array(step["forces"]), stress, f"VASP {run.vasp_version}", lacking)
        )
    tags = {**run.parameters, **run.incar}
    titles = {title.split()[1].split("_")[0]: " ".join(title.split()) for title in run.potcar_symbols}
    hubbard = run.hubbards
    return VaspRun(
        steps,
        {tag: tags[tag] for tag in PHYSICAL_TAGS if tag in tags}
        | {tag: run.incar[tag] for tag in _FUNCTIONAL_TAGS if run.incar.get(tag)},
        {
            symbol: title + (f" U={hubbard[symbol]:g}" if hubbard.get(symbol) else "")
            for symbol, title in titles.items()
        },
    )
