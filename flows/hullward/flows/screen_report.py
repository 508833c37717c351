"""A stored screen as files: `summary.json`, `candidates.csv` and `report.html`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from jobflow import job

from hullward.crystals.formulas import NOBLE_GASES
from hullward.db import candidates, screens, store
from hullward.db.site_labels import TABLE
from hullward.files import write_atomically
from hullward.io.tables import write_table
from hullward.progress import log
from hullward.schemas import Candidate, Method, Result, Screen
from hullward.thermo.scales import HUBBARD_METALS, NO_REFERENCE
from hullward.version import VERSION

ROWS_IN_PAGE = 5000


@job
def write_report(
    screen: str, out: str | None, batch: str | None = None, curve: str | None = None
) -> dict[str, Any]:
    """Return the screen's summary, and write its files if `out` names a folder.

    `batch` is a proposal. `curve` only makes this job wait for a learning curve.
    """
    view = screens.ScreenView(store.load(Screen, screen))
    summary = summarise(view)
    if doubt := _doubt(summary):
        log.warning("%s", doubt)
    if out is None:
        return summary
    from hullward.plots.page import render_page

    log.info("Report: writing to %s", out)
    folder, prototype = Path(out), view.training.prototype
    found: dict[str, Iterable[dict[str, Any]]] = {
        "candidates.csv": screens.top_candidates(view.screen),
        "no_reference.csv": store.collection(Candidate)
        .find({"screen": screen, "status": NO_REFERENCE})
        .sort("rank"),
        "next_batch.csv": store.load(Result, batch).values["crystals"] if batch else [],
    }
    tables = {name: [candidates.candidate_row(prototype, c) for c in rows] for name, rows in found.items()}
    page = render_page(
        "screen.html",
        s=summary,
        doubt=doubt,
        candidates=tables["candidates.csv"][:ROWS_IN_PAGE],
        proposed=[row["formula"] for row in tables["next_batch.csv"]],
        analysis=view.analysis[0],
        figures=_drawn_figures(view),
    )
    for name, rows in tables.items():
        if rows or name == "candidates.csv":
            write_table(folder / name, rows, [*prototype.sites, *candidates.COLUMNS])
        else:
            # One left by an earlier screen would be read as this one's.
            (folder / name).unlink(missing_ok=True)
    write_atomically(folder / "report.html", page)
    write_atomically(folder / "summary.json", json.dumps(summary, indent=2) + "\n")
    return summary


def _doubt(summary: dict[str, Any]) -> str | None:
    if summary["n_below_hull"] <= max(1000, summary["n_allowed"] / 4):
        return None
    return (
        f"{summary['n_below_hull'] / summary['n_allowed']:.0%} of the crystals are predicted below the hull, "
        "which is hardly true. A model that has seen only stable crystals takes all for stable: "
        "add labels of random fillings."
    )


def summarise(view: screens.ScreenView) -> dict[str, Any]:
    screen, training, errors = view.screen, view.training, view.model_record.errors
    methods = [store.load(Method, method) for method in sorted(training.labels_by_method)]
    searched = {symbol for axis in view.axes for symbol in axis}
    if not screen.settings["noble_gases"]:
        searched -= NOBLE_GASES
    return {
        "screen": screen.id,
        "version": VERSION,
        "prototype": training.prototype.name,
        "pattern": training.prototype.pattern,
        "sites": dict(zip(training.prototype.sites, view.axes, strict=True)),
        "noble_gases": screen.settings["noble_gases"],
        "max_hull": screen.settings["max_hull"],
        **screen.counts,
        "n_listed": min(screen.settings["top"], screen.counts["n_bound"]),
        "ranked_by": "p_stable" if view.model_record.kind == "gp" else "e_above_hull",
        "labels": training.name,
        "labels_credit": [method.credit for method in methods if method.credit],
        "scale": training.scale,
        "n_labels": training.labels_by_method.total(),
        "n_computed_labels": sum(training.labels_by_method[m.id] for m in methods if m.engine != TABLE),
        "n_training": len(training.energies),
        "n_elements": len(np.unique(training.sites)),
        "n_excluded": screen.settings["n_excluded"],
        "n_repeated": len(training.spreads),
        "n_repeated_differing": int((training.spreads > 0.01).sum()),
        "repeated_spread": float(training.spreads.max(initial=0.0)),
        "model": view.model_record.kind,
        "n_held_out": errors["n_held_out"],
        "held_out_mae": errors.get("mae"),
        "held_out_rmse": errors.get("rmse"),
        "reference": view.reference.name,
        "reference_scale": view.reference.scale,
        "reference_credit": view.reference.credit,
        "shifts": dict(view.conversion.shifts),
        "elements_without_reference": sorted(searched.intersection(screen.uncovered)),
        "hubbard_metals": sorted(HUBBARD_METALS & searched) if not view.conversion.reaches(searched) else [],
    }


def _drawn_figures(view: screens.ScreenView) -> dict[str, bytes]:
    """The figures as PNG files. They are stored, as drawing them takes longer than the screen."""

    def draw() -> tuple[dict[str, Any], store.Arrays]:
        from hullward.db.screen_figures import screen_figures
        from hullward.plots.style import to_png

        figures = screen_figures(view).items()
        return {}, {name: np.frombuffer(to_png(figure()), dtype=np.uint8) for name, figure in figures}

    inputs = {"predictions": view.screen.predictions, "curves": list(screens.stored_curves().items())}
    stored = store.load_arrays(store.cached_result("figures", inputs, draw).arrays)
    return {name: content.tobytes() for name, content in stored.items()}
