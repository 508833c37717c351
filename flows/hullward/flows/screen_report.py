"""A stored screen as files: `summary.json`, `candidates.csv` and `report.html`."""

from pathlib import Path
from typing import Any

import numpy as np

from hullward.crystals.formulas import NOBLE_GASES
from hullward.db import screens, store
from hullward.db.cache import cached
from hullward.db.entries import is_force_field
from hullward.db.site_labels import TABLE
from hullward.flows.outputs import Output
from hullward.progress import log
from hullward.schemas import Candidate, Method, Screen
from hullward.schemas.studies.screens import Proposal, ScreenFigures
from hullward.screening import candidates
from hullward.thermo.distances import NO_REFERENCE
from hullward.thermo.scales import HUBBARD_METALS
from hullward.version import VERSION

ROWS_IN_PAGE = 5000


class ScreenOutput(Output):
    """A finished screen. The figures are those of `summary.json`, and `report` is the page's path, if any."""

    document = Screen
    model: str
    reference: str
    report: str | None
    n_screened: int
    n_below_hull: int
    n_known: int
    n_known_stable: int
    n_no_reference: int
    n_labels: int
    n_training: int
    n_repeated: int
    repeated_spread: float
    held_out_mae: float | None


def report_screen(screen: str, out: str | None, proposal: str | None = None, *_after: Any) -> ScreenOutput:
    """Sum up a stored screen, and write its files if `out` names a folder."""
    view = screens.ScreenView(store.load(Screen, screen))
    summary = summarise(view)
    if doubt := _doubt(summary):
        log.warning("%s", doubt)
    page = str(_write(view, summary, Path(out), proposal)) if out else None
    # The summary gives the model's kind and the reference's name, and the output their ids.
    figures = {
        key: summary[key] for key in ScreenOutput.model_fields if key in summary and key not in Screen._fields
    }
    return ScreenOutput.of(view.screen, report=page, **figures)


def _write(view: screens.ScreenView, summary: dict[str, Any], out: Path, proposal: str | None) -> Path:
    from hullward.plots.report import reporting

    log.info("Report: writing to %s", out)
    prototype = view.training.prototype
    listed, apart, batch = (
        [candidates.candidate_row(prototype, candidate) for candidate in found]
        for found in (
            screens.top_candidates(view.screen),
            store.collection(Candidate).find({"screen": view.screen.id, "status": NO_REFERENCE}).sort("rank"),
            view.judge.describe(store.load(Proposal, proposal).crystals) if proposal else [],
        )
    )
    columns = [*prototype.sites, *candidates.COLUMNS]
    with reporting(out, "screen") as report:
        report.table("candidates.csv", listed, columns, "The ranked crystals")
        if apart:
            report.table("no_reference.csv", apart, columns, "Crystals that the reference cannot judge")
        if batch:
            report.table("next_batch.csv", batch, columns, "The crystals to label next")
        for name, content in _drawn_figures(view).items():
            report.figure(name, content)
        report.page(
            "screen.html",
            summary,
            doubt=_doubt(summary),
            candidates=listed[:ROWS_IN_PAGE],
            proposed=[row["formula"] for row in batch],
            analysis=view.trends,
        )
    return report.path()


def _doubt(summary: dict[str, Any]) -> str | None:
    if summary["n_below_hull"] <= max(1000, summary["n_allowed"] / 4):
        return None
    return (
        f"{summary['n_below_hull'] / summary['n_allowed']:.0%} of the crystals are predicted below the hull, "
        "which is hardly true. A model that has seen only stable crystals takes all for stable: "
        "add labels of random fillings."
    )


def summarise(view: screens.ScreenView) -> dict[str, Any]:
    """The content of `summary.json`."""
    screen, training, errors = view.screen, view.training, view.model_record.errors
    methods = [store.load(Method, method) for method in sorted(training.labels_by_method)]
    searched = {symbol for axis in view.axes for symbol in axis}
    if not screen.settings.noble_gases:
        searched -= NOBLE_GASES
    return {
        "screen": screen.id,
        "version": VERSION,
        "prototype": training.prototype.name,
        "pattern": training.prototype.pattern,
        "sites": dict(zip(training.prototype.sites, view.axes, strict=True)),
        "noble_gases": screen.settings.noble_gases,
        "max_hull": screen.settings.max_hull,
        **screen.counts.to_mongo(),
        "n_listed": min(screen.settings.top, screen.counts.n_bound),
        "ranked_by": "p_stable" if view.model_record.kind == "gp" else "e_above_hull",
        "labels": training.name,
        "labels_credit": [method.credit for method in methods if method.credit],
        "scale": training.scale,
        "n_labels": training.labels_by_method.total(),
        "n_computed_labels": sum(training.labels_by_method[m.id] for m in methods if m.engine != TABLE),
        "potentials": [method.name for method in methods if is_force_field(method)],
        "n_training": len(training.energies),
        "n_elements": len(np.unique(training.sites)),
        "n_excluded": screen.settings.n_excluded,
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
        "fitted_shifts": {m.name: m.settings["shifts"] for m in methods if "shift_error" in m.settings},
        "scale_error": training.scale_error,
        "shifts": dict(view.conversion.shifts),
        "elements_without_reference": sorted(searched.intersection(screen.uncovered)),
        "hubbard_metals": sorted(HUBBARD_METALS & searched) if not view.conversion.reaches(searched) else [],
    }


def _drawn_figures(view: screens.ScreenView) -> dict[str, bytes]:
    def draw(study: ScreenFigures) -> None:
        from hullward.plots.style import to_png

        drawn = {name: np.frombuffer(to_png(figure()), np.uint8) for name, figure in view.figures().items()}
        study.arrays = store.save_arrays(drawn)

    stored = cached(ScreenFigures(predictions=view.screen.predictions), draw, screens.stored_curves())
    return {name: content.tobytes() for name, content in store.load_arrays(stored.arrays).items()}
