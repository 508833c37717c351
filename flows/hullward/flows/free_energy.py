"""Free energies as jobs: one per phase and composition, and none computed twice."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from jobflow import Flow, Job, Maker, job

from hullward.db import store
from hullward.db.structures import load_structures
from hullward.errors import InputError
from hullward.files import write_atomically
from hullward.flows.free_energy_phases import PhaseRequest, liquid_volume
from hullward.flows.free_energy_potentials import StoredPotential, load_model, load_mtp
from hullward.io.tables import write_table
from hullward.progress import log, progress
from hullward.schemas import Result, content_id
from hullward.thermo.free_energy import (
    FreeEnergy,
    Protocol,
    Rejected,
    crossings,
    liquid_free_energy,
    solid_free_energy,
)
from hullward.thermo.free_energy.dynamics import WATCH_EVERY, Dynamics
from hullward.thermo.free_energy.forces import Evaluation, Forces, Model, relax
from hullward.thermo.free_energy.results import MAX_STEPS

# Part of every stored result's identity. It goes up when a change of method changes the numbers.
REVISION = 2
MAX_GRADE = 10.0
_DOUBLINGS = 2
_GRADE_EVERY = 5 * WATCH_EVERY


@dataclass
class FreeEnergyMaker(Maker):
    """Gibbs energies at zero pressure. The fields from `low` to `max_dissipation` are those of `Protocol`.

    With `quasi_harmonic`, solids get phonons in place of dynamics; `quantum` is for those.
    """

    name: str = "free energy"
    low: float = Protocol.low
    high: float = Protocol.high
    atoms: int = Protocol.atoms
    steps: int = Protocol.steps
    repeats: int = Protocol.repeats
    max_dissipation: float = Protocol.max_dissipation
    quasi_harmonic: bool = False
    quantum: bool = False
    seed: int = 0

    @property
    def protocol(self) -> Protocol:
        return Protocol(
            float(self.low), float(self.high), self.atoms, self.steps, self.repeats, self.max_dissipation
        )

    def one(self, potential: StoredPotential, phase: PhaseRequest) -> Job:
        """A job whose output is the id of the stored result."""
        settings = asdict(self.protocol)
        if self.quasi_harmonic and "structure" in phase:
            settings = {key: settings[key] for key in ("low", "high", "atoms")}
            return free_energy_job(potential, phase, settings, {"quantum": self.quantum})
        if self.quantum:
            raise InputError(
                f"{phase['name']} is computed by dynamics, which is classical. Leave out --quantum"
            )
        return free_energy_job(potential, phase, settings, {"seed": self.seed})

    def make(self, potential: StoredPotential, phases: Sequence[PhaseRequest], out: Path) -> Flow:
        """A flow that writes the phases' free energies into `out`. Its output is the summary."""
        jobs = {phase["name"]: self.one(potential, phase) for phase in phases}
        results = [[name, one.output] for name, one in jobs.items()]
        report = write_free_energies(potential["name"], results, str(out.absolute()))
        return Flow([*jobs.values(), report], output=report.output, name=self.name)


def cached(
    kind: str, potential: StoredPotential, inputs: dict[str, Any], compute: Callable[[], dict[str, Any]]
) -> str:
    """The id of a stored result.

    A rejection is stored too, as `rejected` and `message`: the seed fixes it.
    """

    def outcome() -> tuple[dict[str, Any], dict[str, Any]]:
        try:
            return compute(), {}
        except Rejected as rejection:
            return {"rejected": rejection.cause, "message": rejection.message}, {}

    return str(
        store.cached_result(kind, {"potential": potential["id"], "revision": REVISION, **inputs}, outcome).id
    )


def result_values(result: str) -> dict[str, Any]:
    return dict(next(store.stream(Result, [result], ["values"]))["values"])


def relaxed(potential: StoredPotential, structure: str) -> dict[str, Any]:
    """The `energy` (eV/atom) of a stored structure once the potential has relaxed it, or its rejection."""

    def compute() -> dict[str, Any]:
        atoms = next(load_structures([structure]))
        atoms, energy = relax(load_model(potential)(atoms), atoms)
        if (highest := _Grades(potential).of(atoms)) > MAX_GRADE:
            raise Rejected("unstable", f"it relaxes to an extrapolation grade of {highest:.3g}")
        return {"energy": float(energy) / len(atoms)}

    return result_values(cached("relaxed energy", potential, {"structure": structure}, compute))


class _Grades:
    """The highest extrapolation grade met, for an MTP that has an active set; 0 for any other potential."""

    def __init__(self, potential: StoredPotential) -> None:
        self._mtp, self.highest = load_mtp(potential), 0.0

    def of(self, atoms: Any) -> float:
        if self._mtp and self._mtp.active_set:
            from hullward.mtp import grade

            self.highest = max(self.highest, float(grade(self._mtp, [atoms], threads=1)[0]))
        return self.highest


@job
def free_energy_job(
    potential: StoredPotential, phase: PhaseRequest, settings: dict[str, Any], mode: dict[str, Any]
) -> str:
    """`mode` holds the `seed` of dynamics, or `quantum` for the quasi-harmonic approximation.

    A phase that dissipates too much gets more steps, so that the others need not be run again for its sake.
    """
    result = _free_energy(potential, phase, settings, mode)
    for _ in range(_DOUBLINGS):
        if result_values(result).get("rejected") != "dissipation" or 2 * settings["steps"] > MAX_STEPS:
            break
        settings = settings | {"steps": 2 * settings["steps"]}
        log.info("%s dissipated too much, and gets %d steps", phase["name"], settings["steps"])
        result = _free_energy(potential, phase, settings, mode)
    return result


def _free_energy(
    potential: StoredPotential, phase: PhaseRequest, settings: dict[str, Any], mode: dict[str, Any]
) -> str:
    inputs = {key: value for key, value in phase.items() if key != "name"} | settings | mode

    def compute() -> dict[str, Any]:
        log.info("Computing the free energy of %s", phase["name"])
        model, protocol, grades = load_model(potential), Protocol(**settings), _Grades(potential)
        crystal = next(load_structures([phase["structure"]])) if "structure" in phase else None
        if crystal is not None and "quantum" in mode:
            from hullward.thermo.free_energy.quasiharmonic import quasiharmonic_free_energy

            return {"energy": quasiharmonic_free_energy(model, crystal, protocol, mode["quantum"]).to_plain()}
        # Every phase has noise of its own, as the errors of a diagram assume.
        seed = int(content_id(inputs), 16)
        with progress(None, "Dynamics", unit="step") as bar:
            model = _counting(model, bar.update)

            def observe(state: Dynamics) -> None:
                if state.count % _GRADE_EVERY == 0:
                    grades.of(state.atoms)

            if crystal is None:
                volume = liquid_volume(phase["fractions"])
                energy = liquid_free_energy(model, phase["fractions"], volume, protocol, seed, observe)
            else:
                energy = solid_free_energy(model, crystal, protocol, seed, observe)
        return {"energy": energy.to_plain(), "grade": grades.highest or None}

    return cached("free energy", potential, inputs, compute)


def _counting(model: Model, count: Callable[[], object]) -> Model:
    def bind(atoms: Atoms) -> Forces:
        forces = model(atoms)

        def counted(positions: np.ndarray, cell: np.ndarray) -> Evaluation:
            count()
            return forces(positions, cell)

        return counted

    return bind


@dataclass(frozen=True)
class Outcomes:
    """Free energies by phase, the cause and message of each rejection, and warnings about the former."""

    energies: dict[str, FreeEnergy]
    rejected: dict[str, tuple[str, str]]
    warnings: list[str]

    @classmethod
    def load(cls, results: Mapping[str, str]) -> "Outcomes":
        found = cls({}, {}, [])
        for name, result in results.items():
            values = result_values(result)
            if "rejected" in values:
                found.rejected[name] = values["rejected"], values["message"]
                continue
            found.energies[name] = FreeEnergy.from_plain(values["energy"])
            if (values.get("grade") or 0) > MAX_GRADE:
                found.warnings.append(
                    f"{name} reached the extrapolation grade {values['grade']:.3g}, "
                    "so the potential may be wrong there"
                )
        return found

    def overview(self) -> list[dict[str, Any]]:
        return [
            {
                "phase": name,
                "fractions": energy.fractions,
                "atoms": energy.atoms,
                "low": float(energy.temperatures[0]),
                "high": float(energy.temperatures[-1]),
                "error": float(energy.errors.max()),
                "dissipation": energy.dissipation,
                "notes": energy.notes,
            }
            for name, energy in self.energies.items()
        ]

    def write(self, path: Path) -> None:
        columns = ("phase", "temperature", "gibbs", "error")
        rows = (
            dict(zip(columns, (name, *point), strict=True))
            for name, g in self.energies.items()
            for point in zip(g.temperatures, g.values, g.errors, strict=True)
        )
        write_table(path, rows, columns)


@job
def write_free_energies(potential: str, results: list[list[str]], out: str) -> dict[str, Any]:
    from hullward.flows.figures import write_figure
    from hullward.plots.diagram import free_energy_figure

    outcomes, transitions = Outcomes.load(dict(results)), []
    for pair in itertools.combinations(outcomes.energies, 2):
        first, second = (outcomes.energies[name] for name in pair)
        symbols = first.fractions.keys() | second.fractions.keys()
        if all(abs(first.fractions.get(s, 0) - second.fractions.get(s, 0)) < 1e-9 for s in symbols):
            for kelvin, error, heat, rises in crossings(first, second):
                below, above = pair if rises else pair[::-1]
                transitions.append(
                    {
                        "below": below,
                        "above": above,
                        "temperature": kelvin,
                        "error": error,
                        "latent_heat": heat,
                    }
                )
    summary = {
        "potential": potential,
        "free_energies": outcomes.overview(),
        "transitions": transitions,
        "rejected": [{"phase": n, "cause": c, "message": m} for n, (c, m) in outcomes.rejected.items()],
        "warnings": outcomes.warnings,
    }
    outcomes.write(Path(out, "free_energies.csv"))
    if outcomes.energies:
        write_figure(free_energy_figure(outcomes.energies), Path(out, "free_energies"))
    write_atomically(Path(out, "summary.json"), json.dumps(summary, indent=2) + "\n")
    return summary
