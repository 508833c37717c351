"""Stored models of sites, screens and their candidates."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hullward.crystals.prototypes.prototype import Prototype
from hullward.db import store
from hullward.db.references import load_reference
from hullward.db.site_labels import TrainingSet, load_training
from hullward.errors import InputError
from hullward.schemas import Candidate, Dataset, Model, Result, Screen
from hullward.screening.funnel import diverse_batch
from hullward.settings import load_settings
from hullward.thermo.references import ReferenceTable
from hullward.thermo.scales import Conversion, conversion

if TYPE_CHECKING:
    from hullward.surrogate import SiteModel

BELOW_HULL, ABOVE_HULL = "below hull", "above hull"
LEARNING_CURVE = "learning curve"


def load_model(model_id: str) -> "SiteModel":
    from hullward.surrogate import from_arrays

    record = store.load(Model, model_id)
    return on_allowed_cores(from_arrays(record.to_mongo()["fitted"], store.load_arrays(record.arrays)))


def on_allowed_cores(model: "SiteModel") -> "SiteModel":
    """The model, set to use the cores of this machine's settings."""
    return model.set_params(n_jobs=load_settings().cores or -1) if "n_jobs" in model.get_params() else model


def is_uncertain(model: "SiteModel") -> bool:
    """Whether the model knows its own error."""
    return hasattr(model, "approximate_std_all")


def model_prototype(model_id: str) -> Prototype:
    return Prototype.from_dict(store.load(Dataset, store.load(Model, model_id).dataset).details["prototype"])


def result_arrays(result_id: str) -> dict[str, np.ndarray]:
    return store.load_arrays(store.load(Result, result_id).arrays)


def find_screen(screen_id: str | None = None) -> Screen:
    """The screen whose id starts like this, or the one that was run last."""
    query = {"_id": {"$gte": screen_id, "$lt": screen_id + "~"}} if screen_id else {}
    found = list(store.collection(Screen).find(query, {"_id": 1}).sort("used", -1).limit(2))
    if not found:
        raise InputError(
            f"the database has no screen{f' {screen_id!r}' if screen_id else ''}. Run `hullward screen`"
        )
    if screen_id and len(found) > 1:
        raise InputError(f"more than one screen has an id that starts with {screen_id!r}")
    return store.load(Screen, found[0]["_id"])


def stored_curves() -> dict[str, list[dict[str, float]]]:
    """The newest learning curve of each set of labels and model."""
    results = store.collection(Result).find({"kind": LEARNING_CURVE}).sort("created")
    return dict(sorted({found["values"]["name"]: found["values"]["points"] for found in results}.items()))


def screen_prototype(screen: Screen) -> Prototype:
    return model_prototype(screen.model)


def top_candidates(screen: Screen, n: int | None = None, new_only: bool = False) -> list[dict[str, Any]]:
    """The best ranked candidates; with `new_only`, those that neither a label nor the reference covers."""
    query: dict[str, Any] = {"screen": screen.id, "status": {"$in": [BELOW_HULL, ABOVE_HULL]}}
    if new_only:
        query |= {"labelled": False, "known": False}
    return [] if n == 0 else list(store.collection(Candidate).find(query).sort("rank").limit(n or 0))


@dataclass
class ScreenView:
    """A screen with what stands behind it, each part loaded when first asked for."""

    screen: Screen

    @cached_property
    def model_record(self) -> Model:
        return store.load(Model, self.screen.model)

    @cached_property
    def model(self) -> "SiteModel":
        return load_model(self.screen.model)

    @cached_property
    def training(self) -> TrainingSet:
        return load_training(self.model_record.dataset)

    @cached_property
    def reference(self) -> ReferenceTable:
        return load_reference(self.screen.reference)

    @cached_property
    def scale(self) -> str:
        """That of the labels and the predictions."""
        return str(store.load(Dataset, self.model_record.dataset).details["scale"])

    @cached_property
    def conversion(self) -> Conversion:
        return conversion(self.scale, self.reference.scale)

    @property
    def axes(self) -> list[list[str]]:
        return [list(axis) for axis in self.screen.settings["axes"]]

    def predict(self, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The model's means, and its standard deviations if it has any."""
        model: Any = self.model
        return model.predict(sites, return_std=True) if is_uncertain(model) else (model.predict(sites), None)

    def diverse(self, candidates: list[dict[str, Any]], size: int) -> list[dict[str, Any]]:
        """`size` of these candidates that are likely to be stable, and unlike each other."""
        if not candidates:
            return []
        model: Any = self.model
        covariance = model.predict([candidate["sites"] for candidate in candidates], return_cov=True)[1]
        probability = np.array([candidate["p_stable"] for candidate in candidates])
        return [candidates[pick] for pick in diverse_batch(probability, covariance, size)]

    @cached_property
    def predicted(self) -> np.ndarray:
        return result_arrays(self.screen.predictions)["e_form"]

    @cached_property
    def analysis(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        record = store.load(Result, self.screen.analysis)
        return record.to_mongo()["values"], store.load_arrays(record.arrays)
