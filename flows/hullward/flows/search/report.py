"""A stored search as files: `phases.csv`, `structures.extxyz` and the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ase.io

from hullward.crystals.formulas import conventional_formula
from hullward.db import store
from hullward.db.calculations import Document, labelled_atoms
from hullward.db.references import load_reference
from hullward.schemas import Label
from hullward.schemas.studies.searches import Exploration, Found, Search, SearchPlan, SearchRound
from hullward.thermo.entries import LABEL, POTENTIAL, Entry
from hullward.thermo.hull import Hull
from hullward.thermo.references import ReferenceTable
from hullward.thermo.sections import Section

if TYPE_CHECKING:
    from hullward.plots.report import Report

COLUMNS = (
    *("formula", "rank", "source", "space_group", "space_group_number", "prototype_name", "nsites"),
    *(
        "e_above_lowest",
        "e_above_own_hull",
        "e_form",
        "scale",
        "e_form_reference_scale",
        "e_above_hull",
        "status",
    ),
    *("new", "known", "e_form_known", "e_above_reference_hull", "e_decomposition", "decomposition"),
    *("times_found", "found_by", "phonons", "lowest_frequency", "volume", "target", "structure", "failure"),
)
_CEILING = 0.05  # eV/atom: of the forms that a hull shows
_DRAWN = 300  # structures in the page


def write_report(search: Search, out: Path) -> dict[str, str]:
    """Write the search's folder, and return the paths of its `table` and its `report`."""
    from hullward.plots.crystals import ball_and_stick
    from hullward.plots.report import reporting

    rows, reference = list(store.load_rows(Found, search.id)), load_reference(search.reference)
    frames = list(labelled_atoms(store.stream(Label, (row["relaxation"] for row in rows))))
    for number, (row, atoms) in enumerate(zip(rows, frames, strict=True)):
        row["number"] = number
        row["formula"], row["found_by"] = conventional_formula(row["formula"]), " ".join(row["found_by"])
        atoms.info = {"name": f"{row['formula']}-{row['rank']}"}
        atoms.info |= {key: row[key] for key in ("source", "space_group_number")}
    drawn = sorted(range(len(rows)), key=lambda number: rows[number]["rank"])[:_DRAWN]
    with reporting(out, "search") as report:
        report.table("phases.csv", rows, COLUMNS, "Every distinct form, the lowest of each formula first")
        about = "The relaxed primitive cells with their total energies, in the order of the table"
        ase.io.write(report.file("structures.extxyz", about), frames, format="extxyz")
        parts = [_part(report, exploration, rows, reference) for exploration in search.explorations]
        summary = {
            "search": search.id,
            "version": search.release,
            "targets": [part["summary"] for part in parts],
            "sources": sorted({row["source"] for row in rows}),
            "new": [row["formula"] for row in rows if row["new"]],
            "reference": reference.name,
            "reference_credit": reference.credit,
        }
        models = {number: ball_and_stick(frames[number]) for number in drawn}
        report.page("search.html", summary, parts=parts, models=models)
    return {"table": str(report.path("phases.csv")), "report": str(report.path())}


def _part(
    report: "Report", identity: str, every: Sequence[Document], reference: ReferenceTable
) -> dict[str, Any]:
    """One target's share of the page. Its figure is written here."""
    from hullward.plots.hull import hull_figure
    from hullward.plots.search import ladder_figure, mark_new

    exploration = store.load(Exploration, identity)
    plan, last = store.load(SearchPlan, exploration.plan), store.load(SearchRound, exploration.last)
    rows, is_system = [row for row in every if row["target"] == plan.target], "-" in plan.target
    name = plan.target if is_system else conventional_formula(plan.target)
    if not is_system:
        report.figure(f"forms-{name}", ladder_figure(rows), f"The forms of {name}")
    else:
        elements, title = plan.target.split("-"), " and ".join(sorted({row["source"] for row in rows}))
        on_scale = all("e_form_reference_scale" in row for row in rows)
        key, scale = ("e_form_reference_scale", reference.scale) if on_scale else ("e_form", rows[0]["scale"])
        ours = [
            Entry(r["formula"], r[key], LABEL if r["source"] == "DFT" else POTENTIAL, r["source"])
            for r in rows
        ]
        own = Section(Hull([], scale).including(ours), elements)
        if set(elements) <= reference.hull.elements:
            figure = hull_figure(Section(reference.hull, elements), own, title, _CEILING)
            mark_new(figure, own, {row["formula"] for row in rows if row["new"]})
        else:
            figure = hull_figure(own, ceiling=_CEILING)
        report.figure(f"hull-{name}", figure, f"The hull of {name}", pdf=True)
    summary = {"target": name, "max_atoms": plan.max_atoms, "seed": plan.seed, "relaxations": last.relaxed}
    summary |= {"ended": "found again" if last.settled else "budget", "n_forms": len(rows)}
    return {"summary": summary, "rows": rows, "is_system": is_system}
