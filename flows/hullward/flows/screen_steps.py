"""The steps of a screen. Each reads its input from the database, stores its result and returns the id.

`ScreenMaker` makes a job of each, and a campaign's round calls them in turn.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hullward.crystals.prototypes.prototype import Prototype
from hullward.db import names, screens, store
from hullward.db.cache import cached
from hullward.db.references import find_reference, load_reference, save_reference
from hullward.db.site_labels import load_training
from hullward.db.structures import chemistry
from hullward.progress import log
from hullward.schemas import Candidate, Dataset, Model, Screen, content_id
from hullward.schemas.studies import screens as studies
from hullward.screening.known import known_members
from hullward.screening.proposals import propose
from hullward.screening.trends import analyse

if TYPE_CHECKING:
    from hullward.surrogate import SiteModel

Axes = list[list[str]]


def freeze_reference(name: str, exclude: list[str]) -> str:
    """Store the reference less these reduced formulas."""
    return save_reference(find_reference(name).without(exclude))


def _new_model(kind: str, prototype: Prototype, options: dict[str, Any]) -> "SiteModel":
    from hullward.surrogate import make_model

    return screens.on_allowed_cores(make_model(kind, prototype=prototype, **options))


def _prototype(dataset: str) -> Prototype:
    return Prototype.from_dict(store.load(Dataset, dataset).prototype)


def fit_model(dataset: str, kind: str, options: dict[str, Any]) -> str:
    """Fit a model of sites, and measure its error on held-out compositions."""

    def fit(record: Model) -> None:
        training = load_training(dataset)
        log.info("Model: fitting %s to %s crystals", kind, f"{len(training.energies):,}")
        model = _new_model(kind, training.prototype, options).fit(training.sites, training.energies)
        misses = np.abs(model.held_out_ - training.energies)[np.isfinite(model.held_out_)]
        record.errors = {"n_held_out": len(misses)}
        if len(misses):
            record.errors |= {"mae": float(misses.mean()), "rmse": float(np.sqrt(np.mean(misses**2)))}
        record.fitted, arrays = model.to_arrays()
        record.arrays = store.save_arrays(arrays)

    found = cached(asked := Model(kind=kind, dataset=dataset, settings=options), fit)
    if not asked.arrays:
        log.info("Model: reusing the stored fit")
    return str(found.id)


def predict_crystals(model: str, axes: Axes) -> str:
    """Predict every filling."""

    def compute(study: studies.Predictions) -> None:
        study.arrays = store.save_arrays({"e_form": screens.load_model(model).predict_all(axes)})

    return str(cached(studies.Predictions(model=model, axes=axes), compute).id)


def build_hull(reference: str, dataset: str, axes: Axes) -> str:
    """The hull under every filling of the data set's prototype."""
    prototype = _prototype(dataset)

    def compute(study: studies.HullEnergies) -> None:
        log.info("Hull: solving every composition")
        table = load_reference(reference)
        sites, e_form = known_members(prototype, table.within({symbol for axis in axes for symbol in axis}))
        arrays = {
            "e_hull": table.hull.energies(prototype, axes),
            "known_sites": sites,
            "known_e_form": e_form,
        }
        study.arrays = store.save_arrays(arrays)

    return str(
        cached(studies.HullEnergies(reference=reference, counts=prototype.counts, axes=axes), compute).id
    )


def analyse_predictions(predictions: str) -> str:
    """The paper's trends: contributions, the element order, the lowest crystals and LPTOS."""

    def compute(study: studies.Trends) -> None:
        source = store.load(studies.Predictions, predictions)
        prototype = _prototype(store.load(Model, source.model).dataset)
        values, arrays = analyse(
            prototype, source.to_mongo()["axes"], store.load_arrays(source.arrays)["e_form"]
        )
        values["lowest_by_lptos"] = [studies.LowestCrystal(**each) for each in values["lowest_by_lptos"]]
        for key, value in (values | {"arrays": store.save_arrays(arrays)}).items():
            study[key] = value

    return str(cached(studies.Trends(predictions=predictions), compute).id)


def rank_candidates(
    predictions: str, hull: str, analysis: str, settings: dict[str, Any], named: Sequence[str] = ()
) -> str:
    """Run the funnel, and store the screen with its best `settings["top"]` crystals, under these names."""

    def compute(screen: Screen) -> None:
        log.info("Funnel: ranking the candidates")
        view = screens.ScreenView(screen)
        prototype = view.training.prototype
        documents = (
            {"_id": content_id(screen.id, rank), "screen": screen.id, "rank": rank, **fields}
            | chemistry(prototype.amounts(fields["sites"]))
            for rank, fields in enumerate(view.judge.listed(view.funnel, settings["top"]), 1)
        )
        store.insert_missing(Candidate, documents)
        screen.prototype, screen.labels = prototype.name, view.training.name
        screen.counts = studies.ScreenCounts(**view.funnel.counts)
        screen.uncovered = sorted({s for axis in view.axes for s in axis} - view.reference.hull.elements)

    source = store.load(studies.Predictions, predictions)
    asked = Screen(
        model=source.model,
        reference=store.load(studies.HullEnergies, hull).reference,
        predictions=predictions,
        hull=hull,
        analysis=analysis,
        settings=studies.ScreenSettings(**settings, axes=source.axes),
    )
    identity = str(cached(asked, compute).id)
    for name in named:
        names.assign(Screen, name, identity)
    return identity


def propose_batch(screen: str, size: int) -> str:
    """The new candidates to label next: likely to be stable, and unlike each other."""

    def compute(study: studies.Proposal) -> None:
        view = screens.ScreenView(store.load(Screen, screen))
        study.crystals = list(map(list, propose(view.judge, view.funnel, size)))

    return str(cached(studies.Proposal(screen=screen, size=size), compute).id)


def measure_learning_curve(dataset: str, kind: str, options: dict[str, Any]) -> str:
    """Refit on growing subsets. Reports draw the last curve of each set of labels and kind of model."""

    def compute(study: studies.LearningCurve) -> None:
        from hullward.surrogate import learning_curve

        training = load_training(dataset)
        model = _new_model(kind, training.prototype, options)
        # A small set leaves few crystals to test on, so it is split several times.
        repeats = 5 if len(training.energies) < 500 else 1
        points = learning_curve(
            model, training.sites, training.energies, repeats=repeats, seed=options["seed"]
        )
        study.name = f"{training.name}, {kind}" + ("" if options["symmetric"] else " without symmetry")
        study.points = [studies.CurvePoint(**point) for point in points]

    curve = cached(studies.LearningCurve(dataset=dataset, kind=kind, settings=options), compute)
    return names.assign(studies.LearningCurve, curve.name, curve.id)
