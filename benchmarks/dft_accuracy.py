"""Our formation energies beside those of Faber et al. and of the Materials Project.

    python benchmarks/dft_accuracy.py paper|shifts ../shared/data

Both parts run `validate` with its defaults, and reuse what the database holds.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from ase import Atoms
from ase.build import bulk

from hullward.crystals.formulas import parse_formula, reduced_formula
from hullward.flows.engines import choose_engine
from hullward.flows.run import run_flow
from hullward.flows.validate import ValidateMaker

# Chosen before any was computed, among the paper's crystals of light elements: the three of the starter
# set's elements, then two oxides, two nitrides, a sulphide and a fluoride.
PAPER = [
    *("AlClLi2Mg6", "FKNa2Mg6", "MgFK2Al6"),
    *("NaAlCa2O6", "NAlMg2O6", "KNCl2Li6", "NOS2Al6", "CaLiAl2S6", "CaKNa2F6"),
]
LI3N = Atoms(
    "NLi3",
    cell=[3.64, 3.64, 3.87, 90, 90, 120],
    scaled_positions=[(0, 0, 0), (0, 0, 1 / 2), (1 / 3, 2 / 3, 0), (2 / 3, 1 / 3, 0)],
    pbc=True,
)
# Each in the structure that it has at room temperature.
COMPOUNDS = [
    ("rocksalt", ["MgO", "CaO", "MgS", "CaS", "LiF", "NaF", "KF", "NaCl"]),
    ("fluorite", ["Li2O", "Li2S"]),
    (bulk("AlN", "wurtzite", 3.13, c=5.02, u=0.381), ["AlN"]),
    (LI3N, ["Li3N"]),
]


def validated(formulas, prototype="elpasolite"):
    """The rows of `hullward validate`, in the order of the formulas."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(prototype, Atoms):
            file = Path(folder) / "POSCAR"
            prototype.write(file)
            prototype = file
        engine = choose_engine("qe", preset="screening")
        rows = run_flow(ValidateMaker(engine=engine, prototype=str(prototype)).make(formulas)).rows()
    by_composition = {composition(row["formula"]): row for row in rows}
    return [by_composition[composition(formula)] | {"formula": formula} for formula in formulas]


def composition(formula):
    return reduced_formula(parse_formula(formula))


def compare(rows, ours, theirs):
    errors = [row[ours] - row[theirs] for row in rows]
    for row, error in zip(rows, errors, strict=True):
        print(f"| {row['formula']} | {row[ours]:.3f} | {row[theirs]:.3f} | {error:+.3f} |")
    print(f"MAE {np.abs(errors).mean():.4f}, mean {np.mean(errors):+.4f}, worst {np.abs(errors).max():.4f}")


def paper(data):
    tables = pd.concat(
        pd.read_csv(data / "elpasolites" / f"elpasolite{name}.csv") for name in ("", "-IIItoVI")
    )
    lowest = tables.groupby(tables["Composition"].map(composition))["Energy"].min()
    compare(
        [row | {"paper": lowest[composition(row["formula"])]} for row in validated(PAPER)], "e_form", "paper"
    )


def shifts(data):
    rows = [row for prototype, formulas in COMPOUNDS for row in validated(formulas, prototype)]
    compare(rows, "e_form_reference_scale", "e_form_known")
    print("The shift that each compound implies, in eV per anion:")
    for row in rows:
        amounts = parse_formula(row["formula"])
        anion = list(amounts)[-1]
        shift = (row["e_form_known"] - row["e_form"]) * sum(amounts.values()) / amounts[anion]
        print(f"{row['formula']}: {anion} {shift:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["paper", "shifts"])
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    {"paper": paper, "shifts": shifts}[arguments.part](arguments.data)
