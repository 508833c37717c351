"""The screening flow: labels → model → predictions → hull → ranked candidates → report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from jobflow import Flow, Maker, job

from hullward.crystals.formulas import parse_elements, reduced_formula
from hullward.crystals.prototypes.prototype import Prototype, get_prototype
from hullward.db import site_labels, store
from hullward.db.datasets import dataset_members
from hullward.db.entries import check_method
from hullward.db.label_tables import NAMED_SETS, LabelTable, read_labels
from hullward.db.references import find_reference, load_reference
from hullward.db.screens import is_id, last_screen_names
from hullward.errors import InputError, ScaleError
from hullward.flows import screen_steps as steps
from hullward.flows.outputs import Given, id_of
from hullward.flows.screen_report import report_screen
from hullward.io.energies import read_compositions
from hullward.progress import log
from hullward.schemas import Dataset, Method
from hullward.screening import tables
from hullward.screening.space import search_space, warn_of_swapped_sites
from hullward.thermo.references import BUNDLED, ReferenceTable
from hullward.thermo.scales import PBE, conversion, parse_scale

COMPUTED = "computed"
MAX_TOP = 200_000
MAX_PROPOSED = 1000

Labels: TypeAlias = Path | Given


@dataclass
class ScreenMaker(Maker):
    """The options of `hullward screen`, under the same names. `sites` maps a site to its elements."""

    name: str = "screen"
    model: str = "gp"
    prototype: str | Prototype = "elpasolite"
    reference: str = BUNDLED
    elements: Sequence[str] = ()
    without: Sequence[str] = ()
    sites: Mapping[str, Sequence[str]] = field(default_factory=dict)
    noble_gases: bool = False
    symmetric: bool = True
    with_computed: bool = True
    fit_shifts: bool = False
    max_hull: float = 0.0
    top: int = 2500
    propose: int = 0
    learning_curve: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if self.model not in {"gp", "krr"}:
            raise InputError(f"the model is 'gp' or 'krr', not {self.model!r}")
        if not 1 <= self.top <= MAX_TOP:
            raise InputError(f"a screen lists 1 to {MAX_TOP:,} crystals, not {self.top:,}")
        if not 0 <= self.max_hull <= 1:
            raise InputError(f"the distance to aim at is 0 to 1 eV/atom, not {self.max_hull}")
        if not 0 <= self.propose <= MAX_PROPOSED:
            raise InputError(f"a screen proposes 0 to {MAX_PROPOSED:,} crystals, not {self.propose:,}")
        if self.propose and self.model != "gp":
            raise InputError("a proposal needs uncertainties, which only the model 'gp' has")

    def make(
        self,
        labels: Labels | Sequence[Labels],
        out: str | Path | None = None,
        scale: str | None = None,
        exclude: str | Path | None = None,
        store_tables: bool = False,
    ) -> Flow:
        """Check all input, and return a flow whose output is a `ScreenOutput`.

        Args:
            labels: One or several of: a named set, a table's file, the id of a data set, `computed` for the
                crystals that have been validated, or another job's output. That stands for its data set,
                or if it has none, for the computed labels once that job is done.
            out: A folder for the tables and the report.
            scale: That of the files' energies.
            exclude: A table whose formulas are dropped from the labels and the reference.
            store_tables: Store the checked tables now, so that no firework has to carry one. Otherwise
                nothing is stored until the flow runs.
        """
        prototype, table = get_prototype(self.prototype), find_reference(self.reference)
        excluded = read_compositions(Path(exclude), prototype) if exclude else []
        given = labels if isinstance(labels, list | tuple) else [labels]
        sources = [self._source(each, prototype, scale, table, excluded) for each in given]
        read = [source for source in sources if isinstance(source, LabelTable)]
        others = [source for source in sources if not isinstance(source, LabelTable)]
        scale = _one_scale(read, None if self.fit_shifts else scale)
        if all(source == COMPUTED for source in others):
            conversion(scale or PBE, table.scale)
            fillings = [sites for each in read for sites, _ in each.rows]
            self.search_space(prototype, scale or PBE, fillings, excluded, bool(others))

        imports = [job(import_labels)(site_labels.pack_table(each, store_tables)) for each in read]
        reference = job(steps.freeze_reference)(self.reference, excluded)
        selection = job(select_labels)(
            [*(each.output for each in imports), *others],
            self,
            prototype.as_dict(),
            scale,
            reference.output,
            excluded,
        )
        dataset, axes = selection.output["dataset"], selection.output["axes"]
        options = {"symmetric": self.symmetric, "seed": self.seed}
        model = job(steps.fit_model)(dataset, self.model, options)
        predictions = job(steps.predict_crystals)(model.output, axes)
        hull = job(steps.build_hull)(reference.output, dataset, axes)
        analysis = job(steps.analyse_predictions)(predictions.output)
        settings = {"top": self.top, "max_hull": float(self.max_hull), "noble_gases": self.noble_gases}
        screen = job(steps.rank_candidates)(
            predictions.output,
            hull.output,
            analysis.output,
            settings | {"n_excluded": len(excluded)},
            last_screen_names(),
        )
        batch = [job(steps.propose_batch)(screen.output, self.propose)] if self.propose else []
        curve = (
            [job(steps.measure_learning_curve)(dataset, self.model, options)] if self.learning_curve else []
        )
        report = job(report_screen)(
            screen.output,
            str(Path(out).resolve()) if out else None,
            batch[0].output if batch else None,
            *(each.output for each in curve),
        )
        fitting = [*imports, reference, selection, model, predictions, hull, analysis]
        return Flow([*fitting, screen, *batch, *curve, report], output=report.output, name=self.name)

    def _source(
        self,
        given: Any,
        prototype: Prototype,
        scale: str | None,
        reference: ReferenceTable,
        excluded: list[str],
    ) -> LabelTable | Given:
        if not isinstance(given, str | Path) or (is_id(str(given)) and not Path(given).exists()):
            return given
        if (name := str(given).lower()) == COMPUTED:
            return COMPUTED
        fitted = self.fit_shifts and name not in NAMED_SETS
        table = read_labels(given, prototype, reference.scale if fitted else scale)
        if fitted:
            rows, shifts = tables.shifted(prototype, table.rows, reference.without(excluded))
            log.info("Labels: %s takes %s", table.name, shifts)
            if lost := len(table.rows) - len(rows):
                log.warning("%d rows are left out: too few known compounds fix their elements' shifts", lost)
            details = {"shifts": dict(shifts.shifts), "shift_error": shifts.error}
            table = replace(table, rows=list(rows), details=details)
        elif name not in NAMED_SETS or reference.name != BUNDLED:
            tables.check_scale(table.name, prototype, table.rows, table.scale, reference)
        log.info("Labels: %s rows of %s", f"{len(table.rows):,}", table.name)
        warn_of_swapped_sites(prototype, (sites for sites, _ in table.rows), table.name)
        return table

    def search_space(
        self,
        prototype: Prototype,
        scale: str,
        fillings: Sequence[Sequence[str]],
        excluded: Sequence[str],
        computed: bool,
    ) -> list[list[str]]:
        """The elements to try on each site: by default those of the tables' `fillings`, and those of the
        `computed` labels if these are asked for by name.
        """

        def elements_of(crystals: Iterable[Sequence[str]]) -> set[str]:
            kept = (
                c for c in crystals if not dropped or reduced_formula(prototype.amounts(c)) not in dropped
            )
            return {symbol for crystal in kept for symbol in crystal}

        dropped = set(excluded)
        default = known = elements_of(fillings)
        asked = parse_elements(
            symbol for symbols in (self.elements, *self.sites.values()) for symbol in parse_elements(symbols)
        )
        if computed or (self.with_computed and not known.issuperset(asked)):
            labels = site_labels.computed_labels(prototype, scale, alone=not fillings)
            known = known | elements_of(label["sites"] for label in labels)
        if not known:
            raise InputError(f"there are no labels of {prototype.name} on the scale {scale!r} to learn from")
        if unknown := [symbol for symbol in asked if symbol not in known]:
            raise InputError(
                f"no label holds {', '.join(unknown)}, so the model knows nothing about such crystals"
            )
        elements = parse_elements(self.elements) or (known if computed else default)
        return search_space(prototype, elements, self.sites, self.without)


def import_labels(packed: dict[str, Any]) -> str:
    """Store a table's rows as labels, and return the id of their data set."""
    return site_labels.store_table(site_labels.unpack_table(packed))


def select_labels(
    sources: list[Any],
    maker: ScreenMaker,
    prototype: dict[str, Any],
    scale: str | None,
    reference: str,
    excluded: list[str],
) -> dict[str, Any]:
    """Store what the model learns from. Returns the id of that `dataset`, and the `axes` to search."""
    kind, datasets, computed = Prototype.from_dict(prototype), [], False
    for source in sources:
        if source != COMPUTED and (isinstance(source, str) or hasattr(source, "dataset")):
            datasets.append(id_of(Dataset, source))
        else:
            computed, scale = True, scale or getattr(source, "scale", None)
    sets = list(map(site_labels.load_training, dict.fromkeys(datasets)))
    if other := next((each for each in sets if each.prototype.name != kind.name), None):
        raise InputError(f"{other.name} holds fillings of {other.prototype.name}, not of {kind.name}")
    for method in {method for each in sets for method in each.labels_by_method}:
        check_method(store.load(Method, method), None)
    scale = _one_scale(sets, scale) or PBE
    fillings = [sites for each in sets for sites in each.by_sites]
    axes = maker.search_space(kind, scale, fillings, excluded, computed)
    labels = [label for dataset in datasets for label in dataset_members(dataset)[0]]
    if computed or maker.with_computed:
        found = site_labels.computed_labels(kind, scale, not sets, load_reference(reference))
        labels += [label["_id"] for label in found]
    name = " + ".join(each.name for each in sets) or COMPUTED
    return {"dataset": site_labels.freeze_training(name, kind, scale, labels, excluded), "axes": axes}


def _one_scale(sets: Sequence[Any], stated: str | None) -> str | None:
    scales = {each.scale: each.name for each in sets} | ({parse_scale(stated): "the rest"} if stated else {})
    if len(scales) > 1:
        found = " and ".join(f"{name} on {scale!r}" for scale, name in scales.items())
        raise ScaleError(f"one model learns from labels on one scale, but these have {found}")
    return next(iter(scales), None)
