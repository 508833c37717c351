"""The hull of a chemical system as files: figures, tables and a report."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ase import Atoms

from hullward.crystals.formulas import reduced_formula
from hullward.db.phase_hulls import Gathered
from hullward.db.structures import load_structures, save_structures
from hullward.errors import InputError
from hullward.files import write_atomically
from hullward.flows.figures import write_figure
from hullward.io.tables import write_table
from hullward.plots.hull import hull_figure
from hullward.plots.hull_interactive import hull_widget
from hullward.plots.page import render_page
from hullward.progress import log, progress
from hullward.thermo.entries import LABEL, POTENTIAL, PREDICTION, Entry, formation_entries
from hullward.thermo.systems import PHASE_COLUMNS, SystemHull

if TYPE_CHECKING:
    from hullward.flows.free_energy_potentials import StoredPotential


def potential_hull(
    hull: SystemHull, potential: "StoredPotential", extra: Sequence[Atoms], ceiling: float
) -> Gathered:
    """The potential's own hull, from its relaxations of `extra` and of the drawn phases with a geometry."""
    from hullward.crystals.ground_states import ground_state
    from hullward.flows.free_energy import relaxed

    drawn = zip(hull.entries, hull.distances, strict=True)
    ids = [entry.structure for entry, distance in drawn if entry.structure and distance <= ceiling]
    ids += save_structures([*extra, *(ground_state(symbol).atoms for symbol in hull.elements)])
    totals, notes = [], []
    for atoms in progress(list(load_structures(dict.fromkeys(ids))), "Relaxations"):
        formula = reduced_formula(atoms.symbols.formula.count())
        if foreign := atoms.symbols.species() - set(hull.elements):
            values: dict[str, Any] = {"rejected": True, "message": f"it holds {', '.join(sorted(foreign))}"}
        else:
            values = relaxed(potential, atoms.info["structure"])
        if "rejected" in values:
            notes.append(f"{formula} is left out of the potential's hull: {values['message']}")
            log.warning("%s", notes[-1])
        else:
            totals.append(
                Entry(formula, values["energy"], POTENTIAL, potential["name"], atoms.info["structure"])
            )
    if {entry.formula for entry in totals} <= set(hull.elements):
        raise InputError("no compound has a geometry for the potential to relax. Give some with --structures")
    own = SystemHull(hull.elements, formation_entries(totals))
    return Gathered(own, potential["name"], [], notes)


def write_hull(
    gathered: Gathered,
    out: Path,
    overlay: Gathered | None = None,
    overlay_name: str = "",
    ceiling: float = 0.2,
) -> dict[str, Any]:
    """Write everything into `out`, and return the summary."""
    hull, dashed = gathered.hull, overlay.hull if overlay else None
    rows, ranges, equilibria = hull.rows(), hull.potential_ranges(), hull.equilibria()
    stable, parts = [rows[index] for index in hull.stable], [gathered, *filter(None, [overlay])]
    summary = {
        "system": "-".join(hull.elements),
        "scale": gathered.scale,
        "n_phases": len(rows),
        "stable": [row["formula"] for row in stable],
        "stable_predictions": [row["formula"] for row in stable if row["origin"] == PREDICTION],
        "stable_labels": [
            row["formula"]
            for row in stable
            if row["origin"] == LABEL and row["e_above_reference_hull"] < -1e-6
        ],
        "overlay": {"name": overlay_name, "scale": overlay.scale} if overlay else None,
        "notes": list(dict.fromkeys(note for part in parts for note in part.notes)),
        "credits": list(dict.fromkeys(credit for part in parts for credit in part.credits)),
    }
    write_table(out / "phases.csv", rows, PHASE_COLUMNS)
    write_table(out / "chemical_potentials.csv", ranges, list(ranges[0]))
    write_table(out / "equilibria.csv", equilibria, list(equilibria[0]))
    if dashed:
        write_table(out / "overlay.csv", dashed.rows(), PHASE_COLUMNS)
    write_figure(hull_figure(hull, dashed, overlay_name, ceiling), out / "hull")
    page = render_page(
        "hull.html",
        s=summary,
        widget=hull_widget(hull, dashed, overlay_name, ceiling),
        phases=sorted(rows, key=lambda row: row["e_above_hull"]),
        ranges=ranges,
        elements=hull.elements,
        ceiling=ceiling,
    )
    write_atomically(out / "report.html", page)
    write_atomically(out / "summary.json", json.dumps(summary, indent=2) + "\n")
    return summary
