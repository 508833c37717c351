"""The steps of a screen. Each reads its input from the database, stores its result and returns the id."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jobflow import job

from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import Prototype
from hullward.db import screens, store
from hullward.db.candidates import candidate_fields
from hullward.db.datasets import dataset_members
from hullward.db.references import find_reference, load_reference, save_reference
from hullward.db.site_labels import computed_labels, freeze_training, import_table, load_table, load_training
from hullward.progress import log
from hullward.schemas import Candidate, Dataset, Model, Result, Screen, content_id
from hullward.schemas.base import now
from hullward.screening import funnel
from hullward.surrogate.analyses import analyse
from hullward.version import VERSION

if TYPE_CHECKING:
    from hullward.surrogate import SiteModel

PROPOSAL_POOL = 2000


@job
def import_labels(table: str) -> str:
    """Store the rows of a saved table as labels, and return the data set of all of them."""

    def compute() -> tuple[dict[str, Any], store.Arrays]:
        saved = load_table(table)
        return {"dataset": freeze_training(saved.name, saved.prototype, saved.scale, import_table(saved))}, {}

    return str(store.cached_result("table", {"table": table}, compute).values["dataset"])


@job
def select_labels(
    name: str,
    dataset: str | None,
    prototype: dict[str, Any],
    scale: str,
    exclude: list[str],
    with_computed: bool,
) -> str:
    """The data set to learn from: a stored one and the computed labels, less the excluded formulas."""
    crystal = Prototype.from_dict(prototype)
    labels = dataset_members(dataset)[0] if dataset else []
    if with_computed:
        labels += [label["_id"] for label in computed_labels(crystal, scale, alone=not dataset)]
    return freeze_training(name, crystal, scale, labels, exclude)


@job
def freeze_reference(name: str, exclude: list[str]) -> str:
    return save_reference(find_reference(name).without(exclude))


def _new_model(kind: str, prototype: Prototype, options: dict[str, Any]) -> "SiteModel":
    from hullward.surrogate import make_model

    return screens.on_allowed_cores(make_model(kind, prototype=prototype, **options))


@job
def fit_model(dataset: str, kind: str, options: dict[str, Any]) -> str:
    model_id = content_id(dataset, kind, options, VERSION)
    if store.find(Model, model_id):
        log.info("Model: reusing the stored fit")
        return model_id
    training = load_training(dataset)
    log.info("Model: fitting %s to %s crystals", kind, f"{len(training.energies):,}")
    model = _new_model(kind, training.prototype, options).fit(training.sites, training.energies)
    held_out = np.isfinite(model.held_out_)
    misses = np.abs(model.held_out_ - training.energies)[held_out]
    errors: dict[str, float] = {"n_held_out": len(misses)}
    if len(misses):
        errors |= {"mae": float(misses.mean()), "rmse": float(np.sqrt(np.mean(misses**2)))}
    fitted, arrays = model.to_arrays()
    settings = {**options, "version": VERSION}
    return store.save(
        Model(
            id=model_id,
            kind=kind,
            dataset=dataset,
            settings=settings,
            fitted=fitted,
            errors=errors,
            arrays=store.save_arrays(arrays),
        )
    )


@job
def predict_crystals(model: str, axes: list[list[str]]) -> str:
    def compute() -> tuple[dict[str, Any], store.Arrays]:
        return {}, {"e_form": screens.load_model(model).predict_all(axes)}

    return str(store.cached_result("predictions", {"model": model, "axes": axes}, compute).id)


@job
def build_hull(reference: str, dataset: str, axes: list[list[str]]) -> str:
    """The hull under every filling of the data set's prototype."""
    prototype = store.load(Dataset, dataset).to_mongo()["details"]["prototype"]

    def compute() -> tuple[dict[str, Any], store.Arrays]:
        log.info("Hull: solving every composition")
        return {}, {"e_hull": load_reference(reference).hull.energies(Prototype.from_dict(prototype), axes)}

    inputs = {"reference": reference, "counts": prototype["counts"], "axes": axes, "version": VERSION}
    return str(store.cached_result("hull", inputs, compute).id)


@job
def analyse_predictions(predictions: str) -> str:
    """The paper's trends: contributions, the element order, the lowest crystals and LPTOS."""
    inputs = store.load(Result, predictions).to_mongo()["inputs"]

    def compute() -> tuple[dict[str, Any], store.Arrays]:
        energies = screens.result_arrays(predictions)["e_form"]
        return analyse(screens.model_prototype(inputs["model"]), inputs["axes"], energies)

    return str(store.cached_result("analysis", inputs, compute).id)


@job
def rank_candidates(predictions: str, hull: str, analysis: str, settings: dict[str, Any]) -> str:
    """Run the funnel, and store the screen with its best `settings["top"]` crystals."""
    screen_id = content_id(predictions, hull, settings)
    if store.collection(Screen).update_one({"_id": screen_id}, {"$set": {"used": now()}}).matched_count:
        return screen_id
    log.info("Funnel: ranking the candidates")
    inputs = store.load(Result, predictions).to_mongo()["inputs"]
    screen = Screen(
        id=screen_id,
        model=inputs["model"],
        reference=store.load(Result, hull).inputs["reference"],
        predictions=predictions,
        hull=hull,
        analysis=analysis,
        settings={**settings, "axes": inputs["axes"]},
    )
    view = screens.ScreenView(screen)
    passed = _run_funnel(view)
    documents = (
        {"_id": content_id(screen_id, rank), "screen": screen_id, "rank": rank, **fields}
        for rank, fields in enumerate(_candidates(view, passed, settings["top"]), 1)
    )
    store.insert_missing(Candidate, documents)
    screen.counts = passed.counts
    searched = {symbol for axis in view.axes for symbol in axis}
    screen.uncovered = sorted(searched - view.reference.hull.elements)
    return store.save(screen)


def _run_funnel(view: screens.ScreenView) -> funnel.Funnel:
    training, axes, settings = view.training, view.axes, view.screen.settings
    return funnel.run_funnel(
        training.prototype,
        axes,
        view.predicted,
        labels=(training.sites, training.energies),
        shift=view.conversion.of_space(training.prototype, axes),
        hull=screens.result_arrays(view.screen.hull)["e_hull"],
        covered=view.reference.hull.elements,
        noble_gases=settings["noble_gases"],
        max_hull=settings["max_hull"],
    )


def _candidates(view: screens.ScreenView, passed: funnel.Funnel, top: int) -> Iterator[dict[str, Any]]:
    """The fields of each crystal to list, in order."""
    listed, sigma = _best(view, passed, top)
    for index, sites, uncertainty in zip(listed, spaces.fillings(view.axes, listed), sigma, strict=True):
        yield candidate_fields(
            view.training.prototype,
            view.reference,
            sites,
            passed.e_form_labels.flat[index],
            passed.shift.flat[index],
            uncertainty,
            passed.labelled.flat[index],
            passed.max_hull,
        )


def _best(view: screens.ScreenView, passed: funnel.Funnel, top: int) -> tuple[np.ndarray, list[float | None]]:
    """The flat indices to list and their uncertainties: the ranked crystals, then those with no reference."""
    model: Any = view.model
    uncompared = spaces.lowest(passed.e_form_labels, passed.uncompared, top)
    if not screens.is_uncertain(model):
        listed = np.concatenate([funnel.rank_by_distance(passed, top), uncompared])
        return listed, [None] * len(listed)

    def exact_std(sites: np.ndarray) -> np.ndarray:
        return model.predict(sites, return_std=True)[1] if len(sites) else np.empty(0)

    ranked, sigma = funnel.rank_by_probability(passed, top, model.approximate_std_all(view.axes), exact_std)
    rest = funnel.total_uncertainty(
        exact_std(spaces.fillings(view.axes, uncompared)), passed.labelled.flat[uncompared]
    )
    return np.concatenate([ranked, uncompared]), [*sigma.tolist(), *rest.tolist()]


@job
def propose_batch(screen: str, size: int) -> str:
    """The new candidates to label next: likely to be stable, and unlike each other."""

    def compute() -> tuple[dict[str, Any], store.Arrays]:
        view = screens.ScreenView(store.load(Screen, screen))
        return {"crystals": view.diverse(_proposal_pool(view), size)}, {}

    inputs = {"screen": screen, "size": size, "pool": PROPOSAL_POOL}
    return str(store.cached_result("proposal", inputs, compute).id)


def _proposal_pool(view: screens.ScreenView) -> list[dict[str, Any]]:
    """The best crystals that neither a label nor the reference covers, however few the screen lists."""
    listed = screens.top_candidates(view.screen, PROPOSAL_POOL, new_only=True)
    if len(listed) == PROPOSAL_POOL or view.screen.counts["n_bound"] <= view.screen.settings["top"]:
        return listed
    passed = _run_funnel(view)
    unlabelled = replace(
        passed, ranked=passed.ranked & ~passed.labelled, uncompared=np.zeros_like(passed.uncompared)
    )
    found = _candidates(view, unlabelled, funnel.SHORT_LIST // 2)
    return list(itertools.islice((fields for fields in found if not fields["known"]), PROPOSAL_POOL))


@job
def measure_learning_curve(dataset: str, kind: str, options: dict[str, Any]) -> str:
    def compute() -> tuple[dict[str, Any], store.Arrays]:
        from hullward.surrogate import learning_curve

        training = load_training(dataset)
        model = _new_model(kind, training.prototype, options)
        # A small set leaves few crystals to test on, so it is split several times.
        repeats = 5 if len(training.energies) < 500 else 1
        points = learning_curve(
            model, training.sites, training.energies, repeats=repeats, seed=options["seed"]
        )
        name = f"{training.name}, {kind}" + ("" if options["symmetric"] else " without symmetry")
        return {"name": name, "points": points}, {}

    inputs = {"dataset": dataset, "kind": kind, "options": options, "version": VERSION}
    curve = str(store.cached_result(screens.LEARNING_CURVE, inputs, compute).id)
    # Reports draw the newest curve of each name, and another table may have had this name since.
    store.collection(Result).update_one({"_id": curve}, {"$set": {"created": now()}})
    return curve
