"""Validation from end to end: where the candidates come from, and the files that the user gets."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jobflow import Flow, Job

from hullward.crystals.prototypes.prototype import Prototype, get_prototype
from hullward.db import screens, store
from hullward.db.calculations import find_method
from hullward.db.exports import write_structure
from hullward.db.references import find_reference, load_reference, save_reference
from hullward.db.structures import load_structures
from hullward.engines import Engine
from hullward.errors import InputError
from hullward.files import write_atomically
from hullward.flows.properties import PropertiesMaker
from hullward.flows.run import run_flow
from hullward.flows.validate import Sites, ValidateMaker, load_crystals, load_rows, save_crystals
from hullward.io.tables import write_table
from hullward.schemas import Result
from hullward.thermo.references import ReferenceTable

Row = dict[str, Any]

CHARGES = ("bader", "hirshfeld", "voronoi")
COLUMNS = (
    *("e_form", "scale", "e_above_hull", "status", "decomposition", "e_decomposition"),
    *("e_above_reference_hull", "e_form_reference_scale", "e_form_known"),
    *("volume", "starts", "steps", "seconds", "method", "structure", "failure"),
)
# A crystal's files, by its formula.
_CELL, _MODES, _PHONOPY = "structures/{}.cif", "phonons/{}-gamma.csv", "phonons/{}.yaml"


@dataclass(frozen=True)
class Candidates:
    prototype: Prototype
    fillings: list[Sites]
    reference: ReferenceTable
    # Further columns for the table, by filling.
    notes: dict[Sites, Row] = field(default_factory=dict)


def from_formulas(
    formulas: Sequence[str], prototype: str | Path | Prototype, reference: str | None
) -> Candidates:
    kind = get_prototype(prototype)
    fillings = [kind.assign(formula) for formula in formulas]
    return Candidates(kind, fillings, find_reference(reference) if reference else find_reference())


def from_screen(screen_id: str | None, top: int, reference: str | None) -> Candidates:
    """The best candidates that neither the screen's labels nor its reference held."""
    screen = screens.find_screen(screen_id)
    found = screens.top_candidates(screen, top, new_only=True)
    if not found:
        raise InputError(f"the screen {screen.id} lists no candidate that is new")
    notes = {tuple(c["sites"]): {"e_above_hull_predicted": c["e_above_hull"]} for c in found}
    table = find_reference(reference) if reference else load_reference(screen.reference)
    return Candidates(screens.screen_prototype(screen), list(notes), table, notes)


def validate(
    candidates: Candidates,
    engine_for: Callable[[Sites], Engine],
    maker: ValidateMaker,
    out: Path,
    properties: PropertiesMaker | None = None,
) -> list[Row]:
    """Run the flow here and write `validated.csv`, `methods.json` and each relaxed structure to `out`."""
    crystals = save_crystals(candidates.prototype, candidates.fillings, engine_for)
    for crystal in load_crystals(crystals):
        for task in properties.tasks if properties else ():
            crystal.engine.check_task(task)
    out.mkdir(parents=True, exist_ok=True)
    flows: list[Flow | Job] = [maker.make(crystals, save_reference(candidates.reference))]
    if properties:
        flows.append(properties.make(crystals, after=flows[0].output))
    results = run_flow(Flow([*flows], output=[flow.output for flow in flows], name=maker.name))
    rows = load_rows(results[0])
    sites = candidates.prototype.sites
    # Files left by an earlier run would be read as this one's.
    (out / "charges.csv").unlink(missing_ok=True)
    for row in rows:
        row |= candidates.notes.get(tuple(row[site] for site in sites), {})
        for name in (_CELL, _MODES, _PHONOPY):
            (out / name.format(row["formula"])).unlink(missing_ok=True)
        if "structure" in row:
            write_structure(out / _CELL.format(row["formula"]), next(load_structures([row["structure"]])))
    if properties:
        _add_properties(results[1], rows, out)
    _write_table(out, rows, sites)
    return rows


def _add_properties(result: str, rows: list[Row], out: Path) -> None:
    """Add the gap and the phonons' verdict to the rows; write `charges.csv` and the phonons' files."""
    record = store.load(Result, result)
    values, charges = record.to_mongo().get("values", {}), []
    for row in rows:
        # A crystal whose second start failed may have properties from its first.
        found = values.get(row["formula"], {}) if "structure" in row else {}
        row |= {key: found[key] for key in ("gap", "failure") if key in found}
        if phonons := found.get("phonons"):
            row |= {"phonons": phonons["verdict"], "lowest_frequency": phonons["lowest_frequency"]}
            modes = ({"frequency": frequency} for frequency in phonons["gamma_frequencies"])
            write_table(out / _MODES.format(row["formula"]), modes, ["frequency"])
        if "bader" in found:
            for index, symbol in enumerate(next(load_structures([row["structure"]])).symbols):
                atom = {"formula": row["formula"], "atom": index + 1, "element": symbol}
                charges.append(atom | {kind: found[kind][index] for kind in CHARGES})
    if charges:
        write_table(out / "charges.csv", charges, ["formula", "atom", "element", *CHARGES])
    for formula, text in store.load_arrays(record.arrays).items():
        write_atomically(out / _PHONOPY.format(formula), text.item())


def _write_table(out: Path, rows: list[Row], sites: Sequence[str]) -> None:
    usual = [*sites, "formula", *COLUMNS]
    further = [key for key in dict.fromkeys(key for row in rows for key in row) if key not in usual]
    write_table(out / "validated.csv", rows, usual + further)
    methods = {name: find_method(name) for name in {row["method"] for row in rows if "method" in row}}
    settings = {
        name: {"engine": method.engine, **method.settings} for name, method in sorted(methods.items())
    }
    write_atomically(out / "methods.json", json.dumps(settings, indent=2) + "\n")


def as_text(rows: Sequence[Row]) -> str:
    """The table for the terminal, in eV/atom."""
    lines = [f"{'formula':<16}{'e_form':>8}{'e_above_hull':>14}"]
    for row in rows:
        e_form, distance = (f"{row[key]:.3f}" if key in row else "" for key in ("e_form", "e_above_hull"))
        notes = [row["status"], row.get("failure")]
        if "gap" in row:
            notes.append(f"gap {row['gap']:.2f} eV" if row["gap"] else "metal")
        if "phonons" in row:
            notes.append(f"phonons {row['phonons']}")
        lines.append(f"{row['formula']:<16}{e_form:>8}{distance:>14}  {'; '.join(filter(None, notes))}")
    return "\n".join(lines)
