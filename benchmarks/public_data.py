"""The public data that several benchmarks read, and a command run in this process."""

import json
from pathlib import Path

import ase.io
from ase import Atoms

DATA = Path(__file__).resolve().parents[2] / "shared/data"
WEIGHTS = DATA / "foundation/nequix-oam-1.nqx"
POTENTIALS = DATA / "potentials"
MEAM = [POTENTIALS / "MgAlCa.library.meam", POTENTIALS / "AlCaMg.meam"]


def write_phase(formula, folder):
    """The file of a Materials Project crystal of Mg, Al and Ca."""
    rows = json.loads((DATA / "materials-project/mg-al-ca-structures.json").read_text())
    (row,) = (row for row in rows if row["formula"] == formula)
    folder.mkdir(parents=True, exist_ok=True)
    atoms = Atoms(row["species"], cell=row["lattice"], scaled_positions=row["frac_coords"], pbc=True)
    ase.io.write(file := folder / f"{formula}.extxyz", atoms)
    return file


def hullward(*words):
    from hullward.cli.main import main

    main(list(map(str, words)), standalone_mode=False)
