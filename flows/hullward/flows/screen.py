"""The screening flow: labels → model → predictions → hull → ranked candidates → report."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jobflow import Flow, Job, Maker

from hullward.crystals.formulas import by_atomic_number, parse_elements, parse_formula, reduced_formula
from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import Prototype, get_prototype, like_counted
from hullward.db.label_tables import LabelTable, read_compositions, read_labels
from hullward.db.references import find_reference
from hullward.db.site_labels import computed_labels, save_table
from hullward.errors import InputError
from hullward.flows import screen_jobs as jobs
from hullward.flows.screen_report import write_report
from hullward.progress import log
from hullward.thermo.references import BUNDLED
from hullward.thermo.scales import PBE, conversion, parse_scale

COMPUTED = "computed"
MAX_TOP = 200_000
MAX_PROPOSED = 1000


@dataclass
class ScreenMaker(Maker):
    """The options of `hullward screen`, under the same names. `sites` maps a site to its elements."""

    name: str = "screen"
    model: str = "gp"
    prototype: str = "elpasolite"
    reference: str = BUNDLED
    elements: Sequence[str] = ()
    without: Sequence[str] = ()
    sites: Mapping[str, Sequence[str]] = field(default_factory=dict)
    noble_gases: bool = False
    symmetric: bool = True
    with_computed: bool = True
    max_hull: float = 0.0
    top: int = 2500
    propose: int = 0
    learning_curve: bool = False
    seed: int = 0

    def make(
        self,
        labels: str | Path,
        out: str | Path | None = None,
        scale: str | None = None,
        exclude: str | Path | None = None,
    ) -> Flow:
        """Check all input, then store the table, and return the flow. Its output is the screen's summary.

        `labels` is a named set, a file, or `computed` for only those that an engine has put in the database.
        """
        self._check_options()
        prototype = get_prototype(self.prototype)
        table = None if str(labels).lower() == COMPUTED else read_labels(labels, prototype, scale)
        scale = table.scale if table else parse_scale(scale or PBE)
        conversion(scale, find_reference(self.reference).scale)
        excluded = read_compositions(Path(exclude), prototype) if exclude else []
        axes = self._search_space(
            prototype, scale, [sites for sites, _ in table.rows] if table else [], excluded
        )

        imported = []
        if table:
            log.info("Labels: %s rows of %s", f"{len(table.rows):,}", table.name)
            _warn_of_swapped_sites(table)
            imported.append(jobs.import_labels(save_table(table)))
        dataset = jobs.select_labels(
            table.name if table else COMPUTED,
            imported[0].output if table else None,
            prototype.as_dict(),
            scale,
            excluded,
            self.with_computed or not table,
        )
        reference = jobs.freeze_reference(self.reference, excluded)
        steps = self.from_stored(dataset.output, reference.output, axes, len(excluded), out)
        return Flow([*imported, dataset, reference, *steps], output=steps[-1].output, name=self.name)

    def from_stored(
        self,
        dataset: Any,
        reference: Any,
        axes: list[list[str]],
        n_excluded: int = 0,
        out: str | Path | None = None,
    ) -> list[Job]:
        """The jobs that screen `axes` given the ids of a data set and a reference.

        The last one gives the summary.
        """
        options = {"symmetric": self.symmetric, "seed": self.seed}
        model = jobs.fit_model(dataset, self.model, options)
        predictions = jobs.predict_crystals(model.output, axes)
        hull = jobs.build_hull(reference, dataset, axes)
        analysis = jobs.analyse_predictions(predictions.output)
        settings = {
            "top": self.top,
            "max_hull": float(self.max_hull),
            "noble_gases": self.noble_gases,
            "n_excluded": n_excluded,
        }
        screen = jobs.rank_candidates(predictions.output, hull.output, analysis.output, settings)
        steps = [model, predictions, hull, analysis, screen]
        extras = {}
        if self.propose:
            extras["batch"] = jobs.propose_batch(screen.output, self.propose)
        if self.learning_curve:
            extras["curve"] = jobs.measure_learning_curve(dataset, self.model, options)
        folder = str(Path(out).resolve()) if out else None
        report = write_report(screen.output, folder, **{name: job.output for name, job in extras.items()})
        return [*steps, *extras.values(), report]

    def _check_options(self) -> None:
        if self.model not in {"gp", "krr"}:
            raise InputError(f"the model is 'gp' or 'krr', not {self.model!r}")
        if not 1 <= self.top <= MAX_TOP:
            raise InputError(f"--top takes 1 to {MAX_TOP:,}")
        if not 0 <= self.max_hull <= 1:
            raise InputError("--max-hull takes 0 to 1 eV/atom")
        if not 0 <= self.propose <= MAX_PROPOSED:
            raise InputError(f"--propose takes at most {MAX_PROPOSED:,}")
        if self.propose and self.model != "gp":
            raise InputError("--propose needs uncertainties, which only --model gp has")

    def _search_space(
        self, prototype: Prototype, scale: str, rows: list[tuple[str, ...]], excluded: Sequence[str]
    ) -> list[list[str]]:
        """The elements to try on each site: by default the table's, or with no table the computed labels'."""

        def elements_of(crystals: Sequence[Sequence[str]]) -> set[str]:
            kept = (
                c for c in crystals if not dropped or reduced_formula(prototype.amounts(c)) not in dropped
            )
            return {symbol for crystal in kept for symbol in crystal}

        dropped = set(excluded)
        default = known = elements_of(rows)
        asked = parse_elements(
            symbol for symbols in (self.elements, *self.sites.values()) for symbol in parse_elements(symbols)
        )
        if not rows or (self.with_computed and not known.issuperset(asked)):
            known = known | elements_of(
                [label["sites"] for label in computed_labels(prototype, scale, not rows)]
            )
        if not known:
            raise InputError(f"there are no labels of {prototype.name} on the scale {scale!r} to learn from")
        if unknown := [symbol for symbol in asked if symbol not in known]:
            raise InputError(
                f"no label holds {', '.join(unknown)}, so the model knows nothing about such crystals"
            )
        return search_space(
            prototype, parse_elements(self.elements) or default or known, self.sites, self.without
        )


def _warn_of_swapped_sites(table: LabelTable) -> None:
    """A file's sites go by electronegativity. If the table's do not, `validate` builds other crystals."""
    prototype = table.prototype
    if not (from_file := re.fullmatch(r"(\w+)-[0-9a-f]{8}", prototype.name)):
        return
    member = list(parse_formula(from_file[1]))
    held = Counter(placed for sites, _ in table.rows for placed in enumerate(sites))

    def likeness(permutation: tuple[int, ...]) -> int:
        return sum(held[site, member[source]] for site, source in enumerate(permutation))

    best = max(like_counted(prototype.counts), key=likeness)
    if likeness(best) > max(map(likeness, prototype.symmetry)):
        log.warning(
            "the prototype's sites are in the order %s, but %s looks like %s. If so, swap its columns",
            "-".join(member),
            table.name,
            "-".join(member[source] for source in best),
        )


def search_space(
    prototype: Prototype,
    elements: Collection[str],
    sites: Mapping[str, Sequence[str]],
    without: Sequence[str] = (),
) -> list[list[str]]:
    """One list per site: its own if `sites` has one, else `elements`; in both cases less `without`."""
    own = {site.strip().upper(): parse_elements(symbols) for site, symbols in sites.items()}
    if strange := sorted(set(own) - set(prototype.sites)):
        raise InputError(
            f"{prototype.name} has the sites {', '.join(prototype.sites)}, and no {strange[0]!r}"
        )
    banned = set(parse_elements(without))
    axes = [by_atomic_number(set(own.get(site, elements)) - banned) for site in prototype.sites]
    spaces.check_size(axes)
    if not spaces.all_different(axes).any():
        raise InputError(
            f"these elements cannot fill the {len(axes)} sites of {prototype.name} with different ones"
        )
    return axes
