"""Free energies as jobs: one per phase and composition, and none computed twice."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from jobflow import Flow, Job, Maker, Response, job
from pydantic import BaseModel

from hullward.crystals.phases import NamedPhase, distinct, given_crystal, parse_phase
from hullward.db import cache
from hullward.db.calculations import save_engine
from hullward.db.free_energies import Outcomes, cached_free_energy
from hullward.db.structures import load_structures, save_structures
from hullward.engines import Engine
from hullward.errors import InputError
from hullward.flows.engines import choose_engine
from hullward.flows.inputs import Structures, carried, given_structures
from hullward.flows.outputs import Given, Output, id_of
from hullward.plots.report import Report, reporting
from hullward.progress import log
from hullward.schemas import Model, content_id
from hullward.schemas.studies.phases import FreeEnergies, PhaseFreeEnergy, StudiedPhase, Transition
from hullward.thermo.free_energy.phases import GradeWatch, grade_warnings, overview, sampled_free_energy
from hullward.thermo.free_energy.protocol import Protocol
from hullward.thermo.free_energy.results import FreeEnergy, transitions

# An engine, anything that names one or a potential, or the output of a job that has fitted a potential.
Potential: TypeAlias = Engine | Given
# "Al", "Ca:bcc" or "liquid:Al3Mg", any `Structures`, or a list of both. `info["name"]` names a structure.
Phases: TypeAlias = Structures


class StoredPhase(BaseModel):
    """A named phase between jobs. `structure` is an id, or None for a melt."""

    name: str
    fractions: dict[str, float]
    structure: str | None = None

    @classmethod
    def of(cls, phase: NamedPhase) -> "StoredPhase":
        structure = save_structures([phase.atoms], "standard cell")[0] if phase.atoms else None
        return cls(name=phase.name, fractions=phase.fractions, structure=structure)

    def load(self) -> NamedPhase:
        atoms = next(load_structures([self.structure])) if self.structure else None
        return NamedPhase(self.name, self.fractions, atoms)


class FreeEnergyOutput(Output):
    """`summary` is what `summary.json` holds. `report` is the page, if the flow was given a folder."""

    document = FreeEnergies
    summary: dict[str, Any]
    report: str | None = None


@dataclass
class FreeEnergyMaker(Maker):
    """Gibbs energies at zero pressure, and the transitions between phases of one composition.

    Args:
        protocol: The temperatures, the size of the cells and the length of the runs.
        quasi_harmonic: Give crystals phonons in place of dynamics.
        quantum: With `quasi_harmonic`, use quantum statistics.
        seed: Of the dynamics.
    """

    name: str = "free energy"
    protocol: Protocol = field(default_factory=Protocol)
    quasi_harmonic: bool = False
    quantum: bool = False
    seed: int = 0

    def make(self, phases: Phases, potential: Potential, out: Path | str | None = None) -> Flow:
        """A flow whose output is a `FreeEnergyOutput`. Given a folder `out`, it writes its report there."""
        plan = plan_free_energies(self, carried_phases(phases), potential, folder_name(out))
        return Flow([plan], output=plan.output, name=self.name)

    def check(self, phases: Sequence[NamedPhase], potential: Potential) -> Engine:
        """The engine for these phases. Raises an error if they cannot be computed as asked."""
        if not phases:
            raise InputError("there is no phase to compute")
        for phase in phases:
            if self.quantum and not (self.quasi_harmonic and phase.atoms):
                raise InputError(f"{phase.name} is computed by dynamics, which has no quantum statistics")
        return engine_of(potential, {symbol for phase in phases for symbol in phase.fractions})

    def compute(self, engine: Engine, phase: StoredPhase) -> PhaseFreeEnergy:
        """One phase's free energy, here and now unless it is stored.

        A phase that dissipates too much gets more steps, so that the others need not be run again for it.
        """
        for protocol in self.protocol.slower():
            found = self._attempt(engine, phase, protocol)
            if found.rejected != "dissipation":
                break
        return found

    def _attempt(self, engine: Engine, phase: StoredPhase, protocol: Protocol) -> PhaseFreeEnergy:
        inputs = phase.model_dump(exclude={"name"}, exclude_none=True)
        if self.quasi_harmonic and phase.structure:
            inputs |= {
                "low": protocol.low,
                "high": protocol.high,
                "atoms": protocol.atoms,
                "quantum": self.quantum,
            }
        else:
            inputs |= asdict(protocol) | {"seed": self.seed}

        watch = GradeWatch(engine.grades)

        def run() -> FreeEnergy:
            log.info("Computing the free energy of %s", phase.name)
            loaded = phase.load()
            if self.quasi_harmonic and loaded.atoms:
                from hullward.thermo.free_energy.quasiharmonic import quasiharmonic_free_energy

                return quasiharmonic_free_energy(engine.dynamics, loaded.atoms, protocol, self.quantum)
            # Every phase has noise of its own, as the errors of a diagram assume.
            seed = int(content_id(inputs), 16)
            return sampled_free_energy(engine.dynamics, watch, loaded, protocol, seed)

        return cached_free_energy(PhaseFreeEnergy(method=save_engine(engine), **inputs), run, watch)


def carried_phases(phases: Phases) -> list[Any]:
    """An argument for a job, which gets the phases from `given_phases`."""
    members = phases if isinstance(phases, list | tuple) else [phases]
    return [one if isinstance(one, str) and parse_phase(one) else carried(one) for one in members]


def given_phases(argument: Iterable[Any]) -> list[NamedPhase]:
    """The distinct phases that a job was given, in order."""
    found: list[NamedPhase] = []
    for member in argument:
        if isinstance(member, str) and (named := parse_phase(member)):
            found.append(named)
        else:
            found += map(given_crystal, given_structures(member))
    return distinct(found)


def engine_of(potential: Potential, elements: Iterable[str]) -> Engine:
    """In a job: the engine that `potential` stands for, checked for these elements."""
    symbols = sorted(elements)
    if not isinstance(potential, Engine):
        name = potential if isinstance(potential, str | Path) else id_of(Model, potential)
        potential = choose_engine(potential=name).engine(symbols)
    potential.check(symbols)
    return potential


def folder_name(out: Path | str | None) -> str | None:
    """For a job, which may run in another working folder."""
    return None if out is None else str(Path(out).absolute())


def on_engine(one: Job) -> Job:
    """Send the job to the workers that run engines."""
    one.config = replace(one.config, manager_config={"_category": "dft"})
    return one


@job
def plan_free_energies(
    maker: FreeEnergyMaker, phases: list[Any], potential: Potential, out: str | None
) -> Response:
    engine = maker.check(named := given_phases(phases), potential)
    jobs = [on_engine(free_energy_job(maker, engine, StoredPhase.of(phase))) for phase in named]
    report = report_free_energies(engine.title, engine.is_dft, [one.output for one in jobs], out)
    return Response(replace=Flow([*jobs, report], output=report.output))


@job
def free_energy_job(maker: FreeEnergyMaker, engine: Engine, phase: StoredPhase) -> dict[str, str]:
    return {"name": phase.name, "free_energy": maker.compute(engine, phase).id}


@job
def report_free_energies(
    potential: str, is_dft: bool, results: list[dict[str, str]], out: str | None
) -> FreeEnergyOutput:
    phases = [StudiedPhase(**result) for result in results]
    outcomes = Outcomes.load(phases)

    def compare(study: FreeEnergies) -> None:
        study.warnings = grade_warnings(outcomes.grades)
        study.transitions = [
            Transition(
                below=below, above=above, temperature=c.kelvin, error=c.error, latent_heat=c.latent_heat
            )
            for below, above, c in transitions(outcomes.energies)
        ]

    study = cache.cached(FreeEnergies(potential=potential, phases=phases), compare)
    summary = {
        "potential": potential,
        "free_energies": overview(outcomes.energies),
        "transitions": [point.to_mongo().to_dict() for point in study.transitions],
        "rejected": [
            {"phase": n, "cause": r.cause, "message": r.message} for n, r in outcomes.rejected.items()
        ],
        "warnings": list(study.warnings),
    }
    if out is None:
        return FreeEnergyOutput(id=study.id, summary=summary)
    from hullward.plots.diagram import free_energy_figure

    with reporting(Path(out), "free-energy") as report:
        write_free_energies(report, outcomes)
        if outcomes.energies:
            report.figure("free_energies", free_energy_figure(outcomes.energies), "The figure", pdf=True)
        report.page("free_energy.html", summary, is_dft=is_dft)
    return FreeEnergyOutput(id=study.id, summary=summary, report=str(report.path()))


def write_free_energies(report: Report, outcomes: Outcomes) -> None:
    """Add `free_energies.csv` to a report."""
    columns = ("phase", "temperature", "gibbs", "error")
    rows = (
        dict(zip(columns, (name, *point), strict=True))
        for name, g in outcomes.energies.items()
        for point in zip(g.temperatures, g.values, g.errors, strict=True)
    )
    report.table("free_energies.csv", rows, columns, "Each phase's Gibbs energy in eV/atom, by temperature")
