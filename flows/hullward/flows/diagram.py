"""A binary diagram from a potential: a job per free energy and per crystal's antisites, then the fit."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from jobflow import Flow, Job, Maker, Response, job
from pydantic import BaseModel

from hullward.crystals.formulas import parse_elements
from hullward.crystals.phases import NamedPhase
from hullward.db import cache, store
from hullward.db.calculations import save_engine
from hullward.db.free_energies import Outcomes, cached_antisites
from hullward.engines import Engine
from hullward.errors import InputError
from hullward.flows.free_energy import (
    FreeEnergyMaker,
    Phases,
    Potential,
    StoredPhase,
    carried_phases,
    engine_of,
    folder_name,
    given_phases,
    on_engine,
    write_free_energies,
)
from hullward.flows.outputs import Output
from hullward.plots.report import reporting
from hullward.progress import log
from hullward.schemas.studies.phases import Antisites, Boundary, InvariantPoint, PhaseDiagram, StudiedPhase
from hullward.thermo.diagram.construction import BOUNDARY_COLUMNS, Diagram, build_diagram
from hullward.thermo.diagram.fitting import LIQUID, Measurements
from hullward.thermo.diagram.invariants import INVARIANT_COLUMNS
from hullward.thermo.diagram.selection import check_failures, crystals_of, melts_of, omissions
from hullward.thermo.diagram.settings import FIRST_MIXTURES, MAX_MIXTURES, Modelling
from hullward.thermo.diagram.tdb_export import among, tdb_text
from hullward.thermo.diagram.tdb_import import Assessment, read_tdb
from hullward.thermo.free_energy.defects import antisites
from hullward.thermo.free_energy.phases import grade_warnings, overview

# The fields of a `StudiedPhase`.
Computed = dict[str, str]


class DiagramOutput(Output):
    """`summary` is what `summary.json` holds. `report` is the page, if the flow was given a folder."""

    document = PhaseDiagram
    stable: list[str]
    complete: bool
    summary: dict[str, Any]
    report: str | None = None


class Request(BaseModel):
    """What a diagram's jobs share besides the Maker. Paths are absolute."""

    elements: list[str]
    tdb: list[str] = []
    without: list[str] = []
    out: str | None = None

    def assessments(self) -> dict[str, Assessment]:
        """The TDB files by their titles."""
        names = [Path(file).name for file in self.tdb]
        return {
            name if names.count(name) == 1 else file: read_tdb(Path(file), self.elements, self.without)
            for name, file in zip(names, self.tdb, strict=True)
        }


@dataclass
class DiagramMaker(Maker):
    """A temperature–composition diagram of two elements.

    Args:
        energies: How each phase's free energy is computed, and between which temperatures.
        modelling: How the melt and the crystals are described at other compositions.
    """

    name: str = "diagram"
    energies: FreeEnergyMaker = field(default_factory=FreeEnergyMaker)
    modelling: Modelling = field(default_factory=Modelling)

    def make(
        self,
        elements: str | Sequence[str],
        potential: Potential | None = None,
        solids: Phases = (),
        out: Path | str | None = None,
        tdb: Sequence[Path | str] = (),
        without: Collection[str] = (),
    ) -> Flow:
        """A flow whose output is a `DiagramOutput`.

        Args:
            elements: As in "Al-Mg". x is the atom fraction of the second.
            potential: An engine, a potential's name or file, or the output of a job that fits one.
            solids: Crystals besides the elements' ground states, such as the output of ASSYST.
            out: A folder for the report.
            tdb: CALPHAD files to draw over the diagram. With no potential, the first is the diagram.
            without: Names of phases to leave out of every diagram.
        """
        symbols, protocol = list(parse_elements(elements)), self.energies.protocol
        if len(symbols) != 2:
            raise InputError(f"a diagram is of two elements, as in Al-Mg, not of {len(symbols)}")
        if potential is None and not tdb:
            raise InputError("a diagram needs a potential, a TDB file, or both")
        if protocol.high < 1.05 * protocol.low:
            raise InputError("a diagram needs a range of temperatures")
        if self.energies.quantum:
            raise InputError("a diagram's crystals must be classical, as its melt is")
        files = [str(Path(file).absolute()) for file in tdb]
        request = Request(elements=symbols, tdb=files, without=sorted(without), out=folder_name(out))
        plan = plan_diagram(self, request, potential, carried_phases(solids))
        return Flow([plan], output=plan.output, name=self.name)

    def phases(self, request: Request, solids: Sequence[NamedPhase] | None) -> list[NamedPhase]:
        """The crystals and melts to compute; none if `solids` is None. A bad file or name raises an error."""
        crystals = [] if solids is None else crystals_of(request.elements, solids)
        known = [name for file in request.assessments().values() for name in file.every_name]
        known += [LIQUID, *(phase.name for phase in crystals)] if crystals else []
        if unknown := [name for name in request.without if not among(name, known)]:
            raise InputError(f"there is no phase {unknown[0]!r} to leave out. There are: {', '.join(known)}")
        if not crystals:
            return []
        kept = [phase for phase in crystals if not among(phase.name, request.without)]
        if not among(LIQUID, request.without):
            kept += melts_of(request.elements, self.modelling.mixtures or FIRST_MIXTURES)
        for symbol in request.elements:
            if not any(phase.fractions.keys() == {symbol} for phase in kept):
                raise InputError(f"no phase of pure {symbol} is left")
        return kept


@job
def plan_diagram(
    maker: DiagramMaker, request: Request, potential: Potential | None, solids: list[Any]
) -> Response:
    engine = None if potential is None else engine_of(potential, request.elements)
    phases = maker.phases(request, given_phases(solids) if engine else None)
    return _computing(maker, request, engine, phases, [])


def _computing(
    maker: DiagramMaker, request: Request, engine: Engine | None, phases: list[NamedPhase], done: list[Any]
) -> Response:
    """The jobs for `phases`, and then the report. An element's crystals share a job, which can stop all."""
    groups: dict[str, list[StoredPhase]] = {}
    for phase in sorted(phases, key=lambda phase: (len(phase.fractions), phase.atoms is None)):
        of_element = phase.atoms is not None and len(phase.fractions) == 1
        groups.setdefault(f":{min(phase.fractions)}" if of_element else phase.name, []).append(
            StoredPhase.of(phase)
        )
    jobs: list[Job] = [
        on_engine(phase_job(maker, request.elements, engine, group)) for group in groups.values()
    ]
    report = report_diagram(maker, request, engine, [*done, *(one.output for one in jobs)])
    return Response(replace=Flow([*jobs, report], output=report.output))


@job
def phase_job(
    maker: DiagramMaker, elements: list[str], engine: Engine, phases: list[StoredPhase]
) -> list[Computed]:
    """The free energies, and the antisites of each crystal that holds."""
    found = []
    for phase in phases:
        energy = maker.energies.compute(engine, phase)
        found.append({"name": phase.name, "free_energy": energy.id})
        if phase.structure and not energy.rejected and maker.modelling.defects != "none":
            found[-1]["antisites"] = _antisites(maker.modelling, sorted(elements), engine, phase).id
    outcomes = Outcomes.load([StudiedPhase(**one) for one in found])
    check_failures([phase.load() for phase in phases], outcomes.rejected)
    return found


def _antisites(modelling: Modelling, elements: list[str], engine: Engine, phase: StoredPhase) -> Antisites:
    size, vibrations, crystal = modelling.defect_atoms, modelling.defects == "harmonic", phase.load().atoms
    assert crystal
    inputs = {"structure": phase.structure, "elements": elements, "atoms": size, "vibrations": vibrations}
    return cached_antisites(
        Antisites(method=save_engine(engine), **inputs),
        lambda: antisites(engine.dynamics, crystal, (elements[0], elements[1]), size, vibrations),
    )


@job
def report_diagram(
    maker: DiagramMaker, request: Request, engine: Engine | None, results: list[list[Computed]]
) -> DiagramOutput | Response:
    """Fit and draw the diagram; but first compute more mixtures if the melt needs them."""
    phases = [StudiedPhase(**one) for group in results for one in group]
    outcomes, modelling = Outcomes.load(phases), maker.modelling
    model = (
        Measurements.of(request.elements, outcomes.energies, outcomes.defects, modelling) if engine else None
    )
    free = modelling.mixtures is None and modelling.melt_order is None
    if free and model and model.needs_mixtures and (finer := 2 * len(model.melts) - 3) <= MAX_MIXTURES:
        log.info("The melt needs %d terms, and gets %d mixtures", model.melt_order + 1, finer)
        return _computing(maker, request, engine, melts_of(request.elements, finer)[1::2], results)
    return _Drawing(maker, request, engine, phases, outcomes, model).output()


@dataclass
class _Drawing:
    maker: DiagramMaker
    request: Request
    engine: Engine | None
    phases: list[StudiedPhase]
    outcomes: Outcomes
    model: Measurements | None

    @functools.cached_property
    def diagrams(self) -> dict[str, Diagram]:
        """By title: the diagram itself, and then those that are drawn over it."""
        energies, found = self.maker.energies, {}
        low, high = energies.protocol.low, energies.protocol.high
        if self.engine and self.model:
            found[self.engine.title] = self.model.diagram(
                low, high, self.maker.modelling.samples, energies.seed
            )
        for title, file in self.request.assessments().items():
            found[title] = build_diagram(self.request.elements, file, low, high)
        return found

    def output(self) -> DiagramOutput:
        request, protocol, modelling = self.request, self.maker.energies.protocol, self.maker.modelling
        files = request.assessments()
        study = PhaseDiagram(
            elements=request.elements,
            potential=self.engine and self.engine.title,
            phases=self.phases,
            tdb=list(files),
            without=request.without,
            low=protocol.low,
            high=protocol.high,
            defects=modelling.defects,
            samples=modelling.samples,
        )
        digests = [file.digest for file in files.values()]
        study = cache.cached(study, self._fill, asdict(modelling), self.maker.energies.seed, digests)
        summary = {
            "system": "-".join(request.elements),
            "source": study.source,
            "stable": list(study.stable),
            "complete": study.complete,
            "without": request.without,
            "invariants": [{key: point[key] for key in INVARIANT_COLUMNS} for point in study.invariants],
            "free_energies": overview(self.outcomes.energies),
            "melt_order": study.melt_order,
            "misfits": self.model.misfits() if self.model else {},
            "warnings": list(study.warnings),
        }
        page = str(self._write(Path(request.out), study.id, summary)) if request.out else None
        return DiagramOutput.of(study, summary=summary, report=page)

    def _fill(self, study: PhaseDiagram) -> None:
        study.source, diagram = next(iter(self.diagrams.items()))
        study.stable, study.complete = diagram.stable, not diagram.blanks
        study.invariants = [
            InvariantPoint(source=title, **point.row())
            for title, one in self.diagrams.items()
            for point in one.invariants
        ]
        if model := self.model:
            study.melt_order = model.melt_order if model.melts else None
            left_out = omissions(self.outcomes.rejected, self.outcomes.rejected_defects)
            study.warnings = [*model.doubts(diagram), *left_out, *grade_warnings(self.outcomes.energies)]
        store.save_rows(Boundary, study.id, (Boundary(**row) for row in diagram.boundaries()))

    def _write(self, folder: Path, study: str, summary: dict[str, Any]) -> Path:
        from hullward.plots.diagram import diagram_figure

        (source, diagram), *overlays = self.diagrams.items()
        elements, protocol = self.request.elements, self.maker.energies.protocol
        with reporting(folder, "diagram", map(Path, self.request.tdb)) as report:
            report.figure("diagram", diagram_figure(diagram, source, dict(overlays)), "The diagram", pdf=True)
            report.table("invariants.csv", summary["invariants"], INVARIANT_COLUMNS, "The invariant points")
            ties = store.load_rows(Boundary, study)
            report.table("boundaries.csv", ties, BOUNDARY_COLUMNS, "Both ends of every tie line")
            if model := self.model:
                origin = f"{summary['system']} from the potential {source}, fitted by hullward"
                comment = ". ".join([origin, *summary["warnings"]]) + "."
                text = tdb_text(elements, model.phases(), protocol.low, protocol.high, comment)
                report.file("model.tdb", "The fitted model, for pycalphad").write_text(text, "ascii")
                write_free_energies(report, self.outcomes)
                rows = (
                    {"phase": n, **site._asdict()} for n, d in model.defects.items() for site in d.antisites
                )
                columns = ("phase", "host", "share", "energy", "entropy")
                report.table("antisites.csv", rows, columns, "What each antisite costs, in eV and eV/K")
            rejected = {title: file.rejected for title, file in self.request.assessments().items()}
            is_dft = self.engine is not None and self.engine.is_dft
            report.page("diagram.html", summary, diagram=diagram, rejected=rejected, is_dft=is_dft)
        return report.path()
