"""The files that a run leaves."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from hullward.db import potentials, store
from hullward.db.assyst import load_plain
from hullward.db.datasets import dataset_members
from hullward.db.exports import export_labels
from hullward.files import write_atomically
from hullward.flows.assyst.recipe import Run
from hullward.flows.mtp import export_potential
from hullward.flows.verify.report import describe, remove_verification, write_verification
from hullward.plots import assyst as plots
from hullward.plots.page import render_page
from hullward.plots.style import to_png
from hullward.schemas import Label


def write_report(output: dict[str, str], out: Path) -> dict[str, Any]:
    """Write the potential, its labels, figures, `report.html` and `summary.json`. Returns the summary."""
    run, account = Run.load(output["run"]), load_plain(output["account"])
    elements = run.recipe.elements
    labels, multiplicity = dataset_members(account["dataset"])
    export_labels(store.stream(Label, labels), out / "training.extxyz.gz")
    summary = {
        "elements": elements,
        "mode": output["mode"],
        "engine": describe(run.engine),
        "recipe": run.recipe.model_dump(),
        "n_structures": len(labels),
        "total_weight": int(multiplicity.sum()),
        **account,
        "potential": export_potential(output["model"], out),
    }
    counts: Counter[tuple[int, ...]] = Counter()
    points, free = np.empty((len(labels), 2)), account["limits"]["free_atoms"]
    for index, atoms in enumerate(potentials.dataset_frames(account["dataset"])):
        amounts = tuple(atoms.symbols.count(symbol) for symbol in elements)
        counts[amounts] += 1
        zero = sum(n * free.get(symbol, 0.0) for symbol, n in zip(elements, amounts, strict=True))
        points[index] = atoms.get_volume() / len(atoms), (atoms.get_potential_energy() - zero) / len(atoms)
    figures = {
        "stoichiometries": to_png(plots.stoichiometry_map(elements, counts)),
        "energy_volume": to_png(plots.energy_volume_histogram(*points.T)),
    }
    for name, content in figures.items():
        write_atomically(out / f"{name}.png", content)
    figures["parity"] = (out / "parity.png").read_bytes()
    verification = write_verification(output["verification"], out) if "verification" in output else None
    if verification:
        summary["verification"] = verification["summary"]
    else:
        remove_verification(out)
    write_atomically(out / "summary.json", json.dumps(summary, indent=2) + "\n")
    write_atomically(
        out / "report.html", render_page("assyst.html", s=summary, figures=figures, v=verification)
    )
    return summary


def as_text(summary: dict[str, Any]) -> str:
    def reasons(rejected: dict[str, int]) -> str:
        return ", ".join(f"{reason} {count:,}" for reason, count in sorted(rejected.items()))

    lines = [f"{'Stage':<14}{'Kept':>9}  Rejected"]
    lines += (f"{s['step']:<14}{s['kept']:>9,}  {reasons(s['rejected'])}".rstrip() for s in summary["stages"])
    lines.append(f"{summary['n_structures']:,} structures from {summary['spent']['calls']:,} engine calls")
    if summary["engine"]["stand_in"]:
        lines.append(f"{summary['engine']['name']} stands in for DFT")
    for part, errors in summary["potential"]["errors"].items():
        title = {"train": "Training", "test": "Held-out"}[part]
        lines.append(
            f"{title} MAE: {1000 * errors['energy_mae']:.1f} meV/atom, {errors['force_mae']:.3f} eV/Å"
        )
    return "\n".join(lines)
