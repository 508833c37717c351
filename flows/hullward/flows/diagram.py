"""A binary diagram from a potential: a job per free energy and per crystal's antisites, then the fit."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jobflow import Flow, Maker, Response, job

from hullward.crystals.formulas import write_formula
from hullward.db.structures import load_structures
from hullward.errors import HullwardError, InputError
from hullward.files import write_atomically
from hullward.flows.figures import write_figure
from hullward.flows.free_energy import FreeEnergyMaker, Outcomes, cached, result_values
from hullward.flows.free_energy_phases import PhaseRequest, distinct, element_crystal, liquid, solid
from hullward.flows.free_energy_potentials import StoredPotential, load_model
from hullward.io.tables import write_table
from hullward.plots.diagram import diagram_figure
from hullward.plots.page import render_page
from hullward.progress import log
from hullward.thermo.diagram import Diagram, build_diagram
from hullward.thermo.diagram.construction import BOUNDARY_COLUMNS
from hullward.thermo.diagram.fitting import LIQUID, Measurements
from hullward.thermo.diagram.tdb_export import tdb_name, tdb_text
from hullward.thermo.diagram.tdb_import import read_tdb
from hullward.thermo.free_energy.defects import Defects, antisites

INVARIANT_COLUMNS = ("source", "kind", "reaction", "temperature", "error", "support", "compositions")
MAX_MISFIT = 2e-3  # eV/atom
FIRST_MIXTURES, MAX_MIXTURES = 3, 19


@dataclass
class DiagramMaker(Maker):
    """The melt is computed at `mixtures` even steps, and fitted up to the term `melt_order`.

    With no order, it follows from the free energies. With neither, the steps are also halved, from 3
    mixtures to 7 and 15, until the melt has fewer terms than mixtures.

    `defects` is "harmonic", "enthalpy" (ideal antisites with no vibrational entropy) or "none" (line
    phases), in cells of about `defect_atoms`. `samples` diagrams are drawn within the errors.
    """

    name: str = "diagram"
    energies: FreeEnergyMaker = field(default_factory=FreeEnergyMaker)
    mixtures: int | None = None
    melt_order: int | None = None
    defects: str = "harmonic"
    defect_atoms: int = 200
    samples: int = 32

    def make(
        self,
        elements: Sequence[str],
        potential: StoredPotential | None,
        solids: Sequence[PhaseRequest],
        out: Path,
        tdb: Sequence[Path] = (),
        without: Collection[str] = (),
    ) -> Flow:
        """The elements' ground states join `solids`. With no potential, the first of `tdb` is the diagram.

        The phases named in `without` are left out of every diagram. The flow's output is the summary.
        """
        self._check(elements, potential, tdb)
        crystals = self._crystals(elements, solids) if potential else []
        # Now, so that a bad file or name shows before hours of work.
        known = [phase.name for file in tdb for phase in read_tdb(file, elements)]
        known += [LIQUID, *(phase["name"] for phase in crystals)] if potential else []
        if unknown := [name for name in without if not _among(name, known)]:
            raise InputError(f"there is no phase {unknown[0]!r} to leave out. There are: {', '.join(known)}")
        crystals = [phase for phase in crystals if not _among(phase["name"], without)]
        energies, defects = {}, {}
        if potential:
            for side in elements:
                if _among(LIQUID, without) and not any(p["fractions"].keys() == {side} for p in crystals):
                    raise InputError(f"no phase of pure {side} is left")
            melts = [] if _among(LIQUID, without) else _melts(elements, self.mixtures or FIRST_MIXTURES)
            energies = {phase["name"]: self.energies.one(potential, phase) for phase in (*crystals, *melts)}
            for phase in crystals if self.defects != "none" else ():
                defects[phase["name"]] = antisite_job(
                    potential,
                    phase["structure"],
                    sorted(elements),
                    self.defect_atoms,
                    self.defects == "harmonic",
                )
        report = write_diagram(
            list(elements),
            potential and potential["name"],
            [[name, one.output] for name, one in energies.items()],
            [[name, one.output] for name, one in defects.items()],
            [str(file.absolute()) for file in tdb],
            sorted(without),
            self,
            str(out.absolute()),
            potential if self.mixtures is None and self.melt_order is None else None,
        )
        return Flow([*energies.values(), *defects.values(), report], output=report.output, name=self.name)

    def _check(self, elements: Sequence[str], potential: StoredPotential | None, tdb: Sequence[Path]) -> None:
        if len(elements) != 2:
            raise InputError(f"a diagram is of two elements, as in Al-Mg, not of {len(elements)}")
        if not potential and not tdb:
            raise InputError("give a --potential, a --tdb file, or both")
        if self.energies.protocol.high < 1.05 * self.energies.protocol.low:
            raise InputError("a diagram needs a range of temperatures")
        order = 1 if self.melt_order is None else self.melt_order
        if not 0 <= order < (FIRST_MIXTURES if self.mixtures is None else self.mixtures) <= MAX_MIXTURES:
            raise InputError(f"a melt of order {order} needs {order + 1} to {MAX_MIXTURES} mixtures")
        if self.defects not in ("harmonic", "enthalpy", "none") or not 16 <= self.defect_atoms <= 3000:
            raise InputError("defects are harmonic, enthalpy or none, in cells of 16 to 3,000 atoms")

    def _crystals(self, elements: Sequence[str], solids: Sequence[PhaseRequest]) -> list[PhaseRequest]:
        for phase in solids:
            if "structure" not in phase or phase["name"].lower().startswith(LIQUID):
                raise InputError(f"{phase['name']}: the melt is always there, and its name is taken")
            if foreign := phase["fractions"].keys() - set(elements):
                raise InputError(
                    f"{phase['name']} holds {min(foreign)}, which is not in {'-'.join(elements)}"
                )
        # A given crystal on an element's own lattice stands in for its ground state.
        given = {solid(atoms)["name"] for atoms in load_structures(phase["structure"] for phase in solids)}
        defaults = []
        for symbol in elements:
            try:
                defaults.append(solid(element_crystal(symbol)))
            except InputError:
                if not any(phase["fractions"].keys() == {symbol} for phase in solids):
                    raise InputError(f"give a crystal of {symbol} with --phase") from None
        return distinct([*(phase for phase in defaults if phase["name"] not in given), *solids])


def _melts(elements: Sequence[str], count: int) -> list[PhaseRequest]:
    """The pure melts and `count` mixtures between them."""
    parts = count + 1
    mixtures = ({elements[0]: parts - step, elements[1]: step} for step in range(parts + 1))
    return [
        liquid(m, f"{LIQUID} {write_formula((s, round(n / parts, 3)) for s, n in m.items() if n)}")
        for m in mixtures
    ]


def _among(name: str, names: Collection[str]) -> bool:
    """Whatever the letter case, and under the name that an exported model gives it too."""
    return any(name.lower() == other.lower() or tdb_name(name) == other for other in names) or (
        name.isupper() and name in map(tdb_name, names)
    )


@job
def antisite_job(
    potential: StoredPotential, structure: str, elements: list[str], size: int, vibrations: bool
) -> str:
    crystal, pair = next(load_structures([structure])), (elements[0], elements[1])

    def compute() -> dict[str, Any]:
        return antisites(load_model(potential), crystal, pair, size, vibrations).to_plain()

    inputs = {"structure": structure, "elements": elements, "atoms": size, "vibrations": vibrations}
    if vibrations and len(crystal.symbols.species()) > 1:
        # A stored result without `Defects.filled` does not serve this model of a compound.
        inputs["filled"] = True
    return cached("antisites", potential, inputs, compute)


def _measurements(
    elements: list[str],
    outcomes: Outcomes,
    defects: list[list[str]],
    maker: DiagramMaker,
    warnings: list[str],
) -> Measurements:
    """A crystal that does not hold together has no place in the diagram.

    Any other failure leaves no diagram.
    """
    for name, (cause, message) in outcomes.rejected.items():
        if name.startswith(LIQUID) or cause == "dissipation":
            advice = {
                "frozen": ". Raise the highest temperature",
                "unstable": ". Lower the highest temperature",
            }
            raise HullwardError(f"{name} has no free energy: {message}{advice.get(cause, '')}")
        warnings.append(f"{name} is left out: {message}")
    solids = {name: energy for name, energy in outcomes.energies.items() if not energy.liquid}
    found = {}
    for name, result in defects:
        values = result_values(result)
        if name in solids and "rejected" in values:
            warnings.append(f"{name} is a line phase, as its antisites failed: {values['message']}")
        elif name in solids:
            found[name] = Defects.from_plain(values)
            warnings += [f"In {name}, {note}" for note in found[name].notes]
    melts = [energy for energy in outcomes.energies.values() if energy.liquid]
    pair = elements[0], elements[1]
    return Measurements(
        pair, solids, melts, found, maker.melt_order, regular_ends=maker.defects == "harmonic"
    )


@job
def write_diagram(
    elements: list[str],
    potential: str | None,
    energies: list[list[str]],
    defects: list[list[str]],
    tdb: list[str],
    without: list[str],
    maker: DiagramMaker,
    out: str,
    refine_with: StoredPotential | None = None,
) -> dict[str, Any] | Response:
    """Given `refine_with`, it first computes more mixtures with that potential if the melt needs them."""
    folder, low, high = Path(out), maker.energies.low, maker.energies.high
    outcomes = Outcomes.load(dict(energies))
    diagrams, warnings, misfits = {}, list(outcomes.warnings), {}
    melt_order = None
    if potential:
        model = _measurements(elements, outcomes, defects, maker, warnings)
        finer = 2 * len(model.melts) - 3
        if refine_with and model.needs_mixtures and finer <= MAX_MIXTURES:
            log.info("The melt needs %d terms, and gets %d mixtures", model.melt_order + 1, finer)
            melts = _melts(elements, finer)
            jobs = {phase["name"]: maker.energies.one(refine_with, phase) for phase in melts[1::2]}
            results = dict(energies) | {name: one.output for name, one in jobs.items()}
            names = [*(name for name in results if not name.startswith(LIQUID)), *(m["name"] for m in melts)]
            every = [[name, results[name]] for name in names]
            report = write_diagram(elements, potential, every, defects, tdb, without, maker, out, refine_with)
            return Response(replace=Flow([*jobs.values(), report], output=report.output))
        melt_order = model.melt_order if model.melts else None
        phases, misfits = model.phases(), model.misfits()
        samples = model.samples(maker.samples, maker.energies.seed)
        diagrams[potential] = build_diagram(elements, phases, low, high, samples)
        warnings += model.doubts(diagrams[potential])
        warnings += [
            f"The model of {name} misses its free energies by up to {1000 * misfit:.1f} meV/atom"
            for name, misfit in misfits.items()
            if misfit > MAX_MISFIT
        ]
        comment = f"{'-'.join(elements)} from the potential {potential}, fitted by hullward."
        write_atomically(folder / "model.tdb", tdb_text(elements, phases, low, high, comment))
        outcomes.write(folder / "free_energies.csv")
        rows = [
            {"phase": name, **site._asdict()}
            for name, found in model.defects.items()
            for site in found.antisites
        ]
        write_table(folder / "antisites.csv", rows, ("phase", "host", "share", "energy", "entropy"))
    for file in map(Path, tdb):
        kept = [phase for phase in read_tdb(file, elements) if not _among(phase.name, without)]
        title = file.name if [Path(f).name for f in tdb].count(file.name) == 1 else str(file)
        diagrams[title] = build_diagram(elements, kept, low, high)
    source, *others = diagrams
    summary = {
        "system": "-".join(elements),
        "source": source,
        "stable": diagrams[source].stable,
        "without": without,
        "invariants": [row for title, diagram in diagrams.items() for row in _invariant_rows(title, diagram)],
        "free_energies": outcomes.overview(),
        "melt_order": melt_order,
        "misfits": misfits,
        "warnings": warnings,
    }
    write_table(folder / "invariants.csv", summary["invariants"], INVARIANT_COLUMNS)  # type: ignore[arg-type]
    write_table(folder / "boundaries.csv", diagrams[source].boundaries(), BOUNDARY_COLUMNS)
    figure = diagram_figure(diagrams[source], source, {title: diagrams[title] for title in others})
    page = render_page(
        "diagram.html", s=summary, second=elements[1], figure=write_figure(figure, folder / "diagram")
    )
    write_atomically(folder / "report.html", page)
    write_atomically(folder / "summary.json", json.dumps(summary, indent=2) + "\n")
    return summary


def _invariant_rows(source: str, diagram: Diagram) -> list[dict[str, Any]]:
    return [
        {
            "source": source,
            "kind": point.kind,
            "reaction": point.reaction,
            "temperature": round(point.kelvin, 2),
            "error": point.error,
            "support": point.support,
            "compositions": "; ".join(f"{name} {x:.4f}" for name, x in (*point.above, *point.below)),
        }
        for point in diagram.invariants
    ]
