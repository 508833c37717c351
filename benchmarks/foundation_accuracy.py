"""The foundation potential through `validate`, against DFT that it was not trained on.

python benchmarks/foundation_accuracy.py elpasolites   # the paper's I–VIII crystals with no noble gas
python benchmarks/foundation_accuracy.py wbm           # 1,000 WBM crystals, strained by up to 5%
"""

import sys
import time

import ase.io
import numpy as np
import pandas as pd
from public_data import DATA

from hullward.crystals import get_prototype
from hullward.crystals.formulas import NOBLE_GASES
from hullward.engines import make_engine
from hullward.flows.run import run_flow
from hullward.flows.validate import ValidateMaker
from hullward.thermo import bundled_reference, conversion
from hullward.thermo.entries import LABEL, Entry, formula_of

HUBBARD = {"V", "Cr", "Mn", "Fe", "Co", "Ni", "Mo", "W"}


def validated(crystals):
    start = time.process_time()
    rows = run_flow(ValidateMaker(engine=make_engine("foundation", [])).make(crystals)).rows()
    print(f"{len(rows):,} crystals in {time.process_time() - start:.0f} CPU s")
    return pd.DataFrame(rows)


def compare(table, formulas, truths):
    """Adds DFT's distance to the hull and our error, and prints how many have none."""
    hull = bundled_reference().hull
    placed = (hull.place(Entry(f, truth, LABEL)) for f, truth in zip(formulas, truths, strict=True))
    table = table.assign(
        dft=[p.e_above_reference_hull for p in placed], error=table.e_form_reference_scale - truths
    )
    print(
        f"{(table.status == 'failed').sum()} failed, {table.error.isna().sum()} have no energy on the scale"
    )
    return table.dropna(subset=["error", "dft"])


def show(name, errors):
    print(
        f"{name}: {len(errors):,} crystals, MAE {errors.abs().mean():.4f}, median {errors.abs().median():.4f}"
    )


def elpasolites():
    labels, prototype = pd.read_csv(DATA / "elpasolites/sites-I-VIII.csv"), get_prototype("elpasolite")
    labels = labels[~labels[[*"ABCD"]].isin(NOBLE_GASES).any(axis=1)]
    fillings = labels[[*"ABCD"]].apply(lambda row: "-".join(prototype.canonical(tuple(row))), axis=1)
    lowest = labels.e_form.groupby(fillings).min()
    table, shift = validated(list(lowest.index)), conversion("pbe", "mp-2019")
    truths = [lowest["-".join(sites)] + shift.of_sites(prototype, sites) for sites in table.sites]
    table = compare(table, table.formula, truths)
    show("All", table.error)
    show("Within 0.16 eV/atom of the hull", table.error[table.dft <= 0.16])


def wbm():
    rng, every = np.random.default_rng(0), ase.io.read(DATA / "wbm/wbm-5000.extxyz.gz", ":")
    frames = [every[place] for place in rng.choice(len(every), 1000, replace=False)]
    shapes = {"Every length by one factor": lambda: np.eye(3) * rng.uniform(-0.05, 0.05)}
    shapes["Each component of the strain on its own"] = lambda: np.triu(rng.uniform(-0.05, 0.05, (3, 3)))
    for name, strain in shapes.items():
        print(f"\n{name}")
        strained = [atoms.copy() for atoms in frames]
        for number, atoms in enumerate(strained):
            atoms.set_cell(atoms.cell.array @ (np.eye(3) + strain()), scale_atoms=True)
            atoms.info = {"name": str(number)}
        table = validated(strained)
        sources = [frames[int(number)] for number in table.name]
        table = compare(table, map(formula_of, sources), [atoms.info["e_form"] for atoms in sources])
        show("All", table.error)
        show("+U", table.error[[bool(HUBBARD & set(e) and {"O", "F"} & set(e)) for e in table.elements]])
        fell = table.error < -0.1
        print(f"{fell.sum()} end more than 0.1 eV/atom below DFT's")
        show("The others", table.error[~fell])
        ours, theirs = table.e_above_reference_hull <= 0, table.dft <= 0
        print(
            f"F1 {2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()):.3f}; DFT has {theirs.sum()} stable"
        )


if __name__ == "__main__":
    {"elpasolites": elpasolites, "wbm": wbm}[sys.argv[1]]()
