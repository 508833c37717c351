"""A binary diagram, from a potential or from the symbols alone.

In order: ASSYST and a search, lessons for the potential, a quick look at lattices and temperatures, a job per
free energy, then rounds of more melts and of crystals off their composition, until the diagram needs no more.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jobflow import Flow, Job, Maker, Response, job

from hullward.assyst.estimate import Line
from hullward.crystals.formulas import parse_elements
from hullward.crystals.phases import NamedPhase
from hullward.db import store
from hullward.db.free_energies import Outcomes, stored_energy
from hullward.engines import Engine, make_engine
from hullward.errors import InputError
from hullward.flows.assyst import AssystMaker, AssystOutput
from hullward.flows.diagram import learning, steps
from hullward.flows.diagram.drawing import DiagramOutput, Drawing
from hullward.flows.diagram.plan import Computed, Plan, Request, Schooling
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
)
from hullward.flows.search import SearchMaker, SearchOutput
from hullward.progress import log
from hullward.schemas.studies.phases import Snapshots, StudiedPhase
from hullward.thermo.diagram.accuracy import MAX_EFFORT
from hullward.thermo.diagram.alloys import Wanted
from hullward.thermo.diagram.fitting import LIQUID
from hullward.thermo.diagram.selection import (
    check_failures,
    crystals_of,
    melts_of,
    other_lattices,
    with_found,
)
from hullward.thermo.diagram.settings import FIRST_MIXTURES, MAX_MIXTURES, Modelling
from hullward.thermo.diagram.survey import first_range
from hullward.thermo.diagram.tdb_export import among
from hullward.thermo.free_energy.protocol import MAX_STEPS

_NOT_GIVEN = FreeEnergyMaker()
_USUAL_COMPOUNDS = 4  # that a search finds, for an estimate of the cost


@dataclass
class DiagramMaker(Maker):
    """A temperature–composition diagram of two elements.

    Args:
        energies: How each phase's free energy is computed, and between which temperatures.
        modelling: How the melt and the crystals are described at other compositions.
        find_temperatures: Take the range from the melting points, and not from `energies`. By default this is
            done if no `energies` are given.
        trainer: What makes a potential if none is given. Its engine is the teacher, to which the free
            energies are corrected. By default it is ASSYST with the foundation potential.
        searcher: What finds the compounds if no potential is given.
    """

    name: str = "diagram"
    energies: FreeEnergyMaker = field(default_factory=lambda: _NOT_GIVEN)
    modelling: Modelling = field(default_factory=Modelling)
    find_temperatures: bool | None = None
    trainer: AssystMaker | None = None
    searcher: SearchMaker = field(default_factory=SearchMaker)

    def __post_init__(self) -> None:
        if self.find_temperatures is None:
            self.find_temperatures = self.energies is _NOT_GIVEN
        self.energies = replace(self.energies)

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
            potential: An engine, a potential's name or file, or the output of a job that fits one. With
                none, one is made, and the compounds are searched for.
            solids: Crystals besides the elements' own, such as the output of ASSYST.
            out: A folder for the report.
            tdb: CALPHAD files to draw over the diagram. With no potential and no `trainer`, the first is the
                diagram.
            without: Names of phases to leave out of every diagram.
        """
        symbols, protocol = _pair(elements), self.energies.protocol
        if protocol.high < 1.05 * protocol.low:
            raise InputError("a diagram needs a range of temperatures")
        if self.energies.quantum:
            raise InputError("a diagram's crystals must be classical, as its melt is")
        if potential is not None and self.trainer:
            raise InputError("give a potential or a trainer that makes one, not both")
        files = [str(Path(file).absolute()) for file in tdb]
        request = Request(elements=symbols, tdb=files, without=sorted(without), out=folder_name(out))
        if potential is not None or (tdb and not self.trainer):
            plan = plan_diagram(self, request, potential, carried_phases(solids))
            return Flow([plan], output=plan.output, name=self.name)
        trainer = self._trainer(symbols)
        trained, found = trainer.make(symbols), self.searcher.make("-".join(sorted(symbols)))
        if trainer.mode == "teacher" and trainer.corrections(symbols):
            raise InputError("a diagram's potential learns from the engine's own labels: use the active mode")
        maker = replace(self, trainer=trainer)
        plan = plan_lessons(maker, request, trained.output, found.output, carried_phases(solids))
        return Flow([trained, found, plan], output=plan.output, name=self.name)

    def costs(self, elements: str | Sequence[str], solids: int = 0) -> list[Line]:
        """What the teacher would compute, with so many added crystals. Nothing is computed or stored."""
        symbols = _pair(elements)
        return list(learning.costs(self._trainer(symbols), symbols, solids + _USUAL_COMPOUNDS))

    def plan(self, request: Request, solids: Sequence[NamedPhase] | None, searched: bool = True) -> Plan:
        """The crystals to compute; none if `solids` is None. A bad file or name raises an error.

        Unless the compounds have been `searched` for, a name to leave out may be one of theirs.
        """
        crystals = [] if solids is None else crystals_of(request.elements, solids)
        kept = [phase for phase in crystals if not among(phase.name, request.without)]
        # Phonons cannot describe a lattice that holds only when warm.
        tries = self.modelling.other_lattices and not self.energies.quasi_harmonic
        lattices = other_lattices(kept) if tries else []
        known = [name for file in request.assessments().values() for name in file.every_name]
        known += [LIQUID, *(phase.name for phase in (*crystals, *lattices))] if crystals else []
        if searched and (unknown := [name for name in request.without if not among(name, known)]):
            raise InputError(f"there is no phase {unknown[0]!r} to leave out. There are: {', '.join(known)}")
        has_melt = bool(crystals) and not among(LIQUID, request.without)
        for symbol in request.elements if crystals and not has_melt else ():
            if not any(phase.fractions.keys() == {symbol} for phase in kept):
                raise InputError(f"no phase of pure {symbol} is left")
        return Plan(
            **request.model_dump(),
            crystals=[StoredPhase.of(phase) for phase in kept],
            lattices=[StoredPhase.of(one) for one in lattices if not among(one.name, request.without)],
            has_melt=has_melt,
        )

    def between(self, low: float, high: float) -> "DiagramMaker":
        """The same with this range of temperatures, in K."""
        protocol = replace(self.energies.protocol, low=low, high=high)
        return replace(self, energies=replace(self.energies, protocol=protocol))

    def _trainer(self, elements: Sequence[str]) -> AssystMaker:
        return self.trainer or AssystMaker(engine=make_engine("foundation", elements))


def _pair(elements: str | Sequence[str]) -> list[str]:
    if len(symbols := list(parse_elements(elements))) != 2:
        raise InputError(f"a diagram is of two elements, as in Al-Mg, not of {len(symbols)}")
    return symbols


def _then(*jobs: Job | Flow) -> Response:
    return Response(replace=Flow(list(jobs), output=jobs[-1].output))


def _first_guess(maker: DiagramMaker, request: Request) -> DiagramMaker:
    return maker.between(*first_range(request.elements)) if maker.find_temperatures else maker


@job
def plan_diagram(
    maker: DiagramMaker, request: Request, potential: Potential | None, solids: list[Any]
) -> Response:
    """The start of a diagram from a given potential, or from a TDB file."""
    if potential is None:
        return _then(report_diagram(maker, maker.plan(request, None), None, []))
    engine, plan = engine_of(potential, request.elements), maker.plan(request, given_phases(solids))
    return _then(on_engine(survey_job(_first_guess(maker, request), plan, engine)))


@job
def plan_lessons(
    maker: DiagramMaker, request: Request, trained: AssystOutput, found: SearchOutput, solids: list[Any]
) -> Response:
    """The start of a diagram from the potential and the compounds that were made for it."""
    plan = maker.plan(request, with_found(given_phases(solids), given_phases([found.structures])))
    plan.schooling = Schooling(
        training=trained.id, search=found.id, dataset=trained.dataset, model=trained.model
    )
    return _lesson(_first_guess(maker, request), plan)


def _pupil(plan: Plan) -> Engine:
    assert plan.schooling
    return engine_of(plan.schooling.model, plan.elements)


def _lesson(maker: DiagramMaker, plan: Plan, outliers: list[str] | None = None) -> Response:
    """Have the teacher label new states of small cells, or the `outliers` of longer runs, and learn them."""
    assert maker.trainer
    frames = on_engine(lesson_job(maker, plan, outliers))
    labelled = replace(maker.trainer.labeller, engine=maker.trainer.engine).make(frames.output)
    return _then(frames, labelled, learn_job(maker, plan, frames.output, labelled.output))


def _may_learn(plan: Plan) -> bool:
    return plan.schooling is not None and len(plan.schooling.lessons) < learning.MAX_LESSONS


@job
def lesson_job(maker: DiagramMaker, plan: Plan, outliers: list[str] | None) -> list[str]:
    protocol = maker.energies.protocol
    return outliers or learning.lesson_frames(
        plan, _pupil(plan), protocol.low, protocol.high, maker.energies.seed
    )


@job
def learn_job(maker: DiagramMaker, plan: Plan, frames: list[str], _labelled: Any) -> Response:
    assert maker.trainer and plan.schooling
    after = learning.learn(maker.trainer, plan.elements, plan.schooling, _pupil(plan), frames)
    passed, plan = after.model == plan.schooling.model, plan.model_copy(update={"schooling": after})
    if passed or len(after.lessons) >= learning.FIRST_LESSONS:
        return _then(on_engine(survey_job(maker, plan, _pupil(plan))))
    return _lesson(maker, plan)


@job
def survey_job(maker: DiagramMaker, plan: Plan, engine: Engine) -> Response:
    """Choose the lattices and the temperatures, and then compute the phases."""
    found = steps.look_around(maker.energies, plan, engine, bool(maker.find_temperatures) and plan.has_melt)
    if found.outliers and _may_learn(plan):
        return _lesson(maker, plan, found.outliers)
    phases = [*plan.crystals, *found.lattices]
    log.info("From %.0f to %.0f K, with %s", found.low, found.high, ", ".join(one.name for one in phases))
    melts = melts_of(plan.elements, maker.modelling.mixtures or FIRST_MIXTURES) * plan.has_melt
    phases += [StoredPhase.of(one) for one in melts]
    return _computing(maker.between(found.low, found.high), plan, engine, phases, [])


def _computing(
    maker: DiagramMaker, plan: Plan, engine: Engine, phases: list[StoredPhase], done: list[Any]
) -> Response:
    """The jobs for `phases`, and then the report. An element's crystals share a job, which can stop all."""
    groups: dict[str, list[StoredPhase]] = {}
    for phase in sorted(phases, key=lambda phase: (len(phase.fractions), phase.structure is None)):
        of_element = phase.structure is not None and len(phase.fractions) == 1
        groups.setdefault(f":{min(phase.fractions)}" if of_element else phase.name, []).append(phase)
    jobs = [on_engine(phase_job(maker, plan, engine, group)) for group in groups.values()]
    results = [one.output for one in jobs]
    if trainer := maker.trainer:
        frames = probed_frames(results)
        jobs += [frames, replace(trainer.labeller, engine=trainer.engine).make(frames.output)]
    return _then(*jobs, report_diagram(maker, plan, engine, [*done, *results], jobs[-1].output))


@job
def phase_job(maker: DiagramMaker, plan: Plan, engine: Engine, phases: list[StoredPhase]) -> list[Computed]:
    """The free energies; and of each phase that holds, the antisites and the snapshots for the teacher."""
    found = []
    for phase in phases:
        effort, protocol = plan.efforts.get(phase.name, 1), maker.energies.protocol
        longer = replace(protocol, steps=min(effort * protocol.steps, MAX_STEPS))
        energy = replace(maker.energies, protocol=longer).compute(engine, phase)
        if energy.rejected and effort > 1:
            # A longer run may meet a rare change of phase that the shorter one, which stays, did not.
            continue
        found.append({"name": phase.name, "free_energy": energy.id})
        if phase.structure and not energy.rejected and maker.modelling.defects != "none":
            found[-1]["antisites"] = steps.single_antisites(maker.modelling, plan.elements, engine, phase)
        if maker.trainer and not energy.rejected:
            found[-1]["snapshots"] = learning.probe(
                engine, phase, stored_energy(energy), effort, maker.energies.seed
            )
    outcomes = Outcomes.load([StudiedPhase(**one) for one in found])
    check_failures([phase.load() for phase in phases], outcomes.rejected)
    return found


@job
def probed_frames(results: list[list[Computed]]) -> list[str]:
    taken = (
        store.load(Snapshots, one["snapshots"]) for group in results for one in group if "snapshots" in one
    )
    return [frame for snapshots in taken for frame in snapshots.frames]


@job
def alloy_job(energies: FreeEnergyMaker, engine: Engine, guide: str, wanted: list[Any]) -> list[Computed]:
    one = Wanted(*wanted)
    return [{"name": one.phase, "alloys": [steps.sample_alloy(energies, engine, guide, one)]}]


@job
def report_diagram(
    maker: DiagramMaker,
    plan: Plan,
    engine: Engine | None,
    results: list[list[Computed]],
    _labelled: Any = None,
) -> DiagramOutput | Response:
    """Fit and draw the diagram; but first compute whatever it still needs."""
    phases: dict[str, Computed] = {}
    for one in (one for group in results for one in group):
        known = phases.get(one["name"], {})
        phases[one["name"]] = known | one | {"alloys": known.get("alloys", []) + one.get("alloys", [])}
    modelling, protocol = maker.modelling, maker.energies.protocol
    teacher = maker.trainer.engine if maker.trainer else None
    studied = [StudiedPhase(**one) for one in phases.values()]
    drawing = Drawing(maker.energies, modelling, plan, engine, teacher, studied)
    if engine is None or (model := drawing.model) is None:
        return drawing.output()
    if drawing.outcomes.outliers and _may_learn(plan):
        return _lesson(maker, plan, drawing.outcomes.outliers)
    free = modelling.mixtures is None and modelling.melt_order is None
    if free and model.needs_mixtures and (finer := 2 * len(model.melts) - 3) <= MAX_MIXTURES:
        log.info("The melt needs %d terms, and gets %d mixtures", model.melt_order + 1, finer)
        melts = [StoredPhase.of(one) for one in melts_of(plan.elements, finer)[1::2]]
        return _computing(maker, plan, engine, melts, results)
    if jobs := [
        on_engine(alloy_job(maker.energies, engine, phases[one.phase]["antisites"], list(one)))
        for one in model.wanted(protocol.low, protocol.high)
    ]:
        return _then(*jobs, report_diagram(maker, plan, engine, [*results, *(one.output for one in jobs)]))
    efforts = {name: 2 * plan.efforts.get(name, 1) for name in drawing.too_short()}
    if efforts := {name: effort for name, effort in efforts.items() if effort <= MAX_EFFORT}:
        log.info("The diagram needs longer runs of %s", ", ".join(efforts))
        melts = [StoredPhase.of(one) for one in melts_of(plan.elements, len(model.melts) - 2)]
        again = [one for one in (*plan.crystals, *plan.lattices, *melts) if one.name in efforts]
        return _computing(
            maker, plan.model_copy(update={"efforts": plan.efforts | efforts}), engine, again, results
        )
    return drawing.output()
