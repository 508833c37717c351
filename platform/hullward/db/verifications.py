"""The steps of a verification in the database. Each is computed once, and read back ever after."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ase import Atoms

from hullward.assyst.settings import Scope
from hullward.assyst.verify.bench import Answer, Bench, Case, Part, Side
from hullward.assyst.verify.parts import PARTS, set_bench, with_energy
from hullward.assyst.verify.phases import Start
from hullward.assyst.verify.summary import summarise
from hullward.crystals.formulas import chemical_system
from hullward.db import store
from hullward.db.assyst import answers
from hullward.db.cache import cached
from hullward.db.calculations import Calculation, method_id
from hullward.db.structures import load_structures, save_structures, structure_id
from hullward.engines import Engine
from hullward.schemas.studies.verification import (
    CaseList,
    CaseRow,
    Comparison,
    ComparisonRow,
    Error,
    LeftOut,
    RelaxedCell,
    RelaxedPhase,
    Setup,
    Verdict,
    Verification,
)


def relaxations(engine: Engine, starts: Sequence[Start], scope: Scope) -> dict[str, Calculation]:
    """The engine's relaxation of each phase that fits the cap on the size, by its name."""
    method, fitting = method_id(engine), (s for s in starts if len(s.atoms) <= scope.max_atoms)
    return {start.name: Calculation(structure_id(start.atoms), method, "full") for start in fitting}


def save_setup(
    elements: Sequence[str], engine: Engine, tested: Engine, scope: Scope, starts: Sequence[Start]
) -> str:
    """Let the potential relax the phases, once the engine has. Returns the id of the `Setup`."""
    asked = relaxations(engine, starts, scope)
    ends = dict(zip(asked, answers(asked.values()), strict=True))
    reasons = {start.name: "over the cap" for start in starts if start.name not in ends}
    reasons |= {name: f"reference: {end}" for name, end in ends.items() if isinstance(end, str)}

    def compute(setup: Setup) -> None:
        bench = set_bench(
            elements, engine, tested, scope, [(s, ends[s.name]) for s in starts if s.name in ends]
        )
        setup.phases = [
            RelaxedPhase(
                name=name,
                rival=name in bench.rivals,
                reference=_cell(atoms),
                potential=_cell(bench.potential.phases[name]),
                failure=bench.failures.get(name),
            )
            for name, atoms in bench.reference.phases.items()
        ]

    setup = Setup(
        elements=elements,
        method=method_id(engine),
        tested=method_id(tested),
        scope=asdict(scope),
        left_out=[LeftOut(name=name, reason=reason) for name, reason in reasons.items()],
    )
    phases = [[start.name, start.rival, structure_id(start.atoms)] for start in starts]
    return str(cached(setup, compute, phases, tested.max_steps).id)


def _cell(atoms: Atoms) -> RelaxedCell:
    arrays = {"numbers": atoms.numbers, "cell": atoms.cell.array, "positions": atoms.positions}
    arrays |= {"magmoms": atoms.get_initial_magnetic_moments()} if atoms.has("initial_magmoms") else {}
    return RelaxedCell(energy=atoms.get_potential_energy(), **{key: a.tolist() for key, a in arrays.items()})


def load_bench(setup: Setup, engine: Engine, tested: Engine) -> Bench:
    """The bench of a stored setup, with the engines that its methods stand for."""

    def side(key: str) -> Side:
        cells = {phase.name: phase[key].to_mongo().to_dict() for phase in setup.phases}
        energies = {name: cell.pop("energy") for name, cell in cells.items()}
        return Side(
            {name: with_energy(Atoms(**cell, pbc=True), energies[name]) for name, cell in cells.items()}
        )

    rivals = frozenset(phase.name for phase in setup.phases if phase.rival)
    failures = {phase.name: phase.failure for phase in setup.phases if phase.failure}
    scope = Scope(**setup.scope)
    return Bench(
        list(setup.elements), engine, tested, scope, side("reference"), side("potential"), rivals, failures
    )


def save_cases(setup: Setup, name: str, part: Part) -> CaseList:
    """A part's cases. They are built once for all potentials, unless the potential shapes them."""

    def fill(listed: CaseList, cases: list[Case], skipped: list[str]) -> None:
        ids = save_structures((case.atoms for case in cases), "test structure")
        rows = (
            CaseRow(group=c.group, name=c.name, structure=structure, task=c.task, details=dict(c.details))
            for c, structure in zip(cases, ids, strict=True)
        )
        store.save_rows(CaseRow, listed.id, rows)
        listed.skipped = skipped

    phases = [[phase.name, phase.rival, phase.reference.to_mongo()] for phase in setup.phases]
    built = cached(
        CaseList(part=name), lambda new: fill(new, list(part.cases()), part.skipped), phases, setup.scope
    )
    if not part.follows_potential:
        return built
    return cached(
        CaseList(part=name), lambda new: fill(new, part.prepare(_load_cases(built)), built.skipped), setup.id
    )


def _load_cases(listed: CaseList) -> list[Case]:
    rows = list(store.load_rows(CaseRow, listed.id))
    frames = load_structures([row.pop("structure") for row in rows])
    return [Case(atoms=atoms, **row) for row, atoms in zip(rows, frames, strict=True)]


def case_calculations(listed: CaseList, part: Part) -> list[Calculation]:
    """What the engine has to compute for a part's cases, in their order."""
    method = method_id(part.engine)
    return [Calculation(row["structure"], method, row["task"]) for row in store.load_rows(CaseRow, listed.id)]


def save_comparison(setup: Setup, name: str, bench: Bench) -> str:
    """Run the potential on a part, once the engine has. Returns the id of the `Comparison`."""
    listed = save_cases(setup, name, PARTS[name](bench))
    part = PARTS[name](bench, list(listed.skipped))
    references: list[Answer] = list(answers(case_calculations(listed, part)))

    def compute(comparison: Comparison) -> None:
        rows = part.compare(_load_cases(listed), references)
        store.save_rows(ComparisonRow, comparison.id, (ComparisonRow(**row) for row in rows))
        comparison.grades = [grade for grade in part.grades if grade is not None]
        comparison.structures, comparison.skipped = len(references), part.skipped

    failed = [[index, answer] for index, answer in enumerate(references) if isinstance(answer, str)]
    # Two potentials with the same coefficients can differ in their active sets, and so in their grades.
    graded = bench.grades(list(bench.reference.phases.values()))
    rounded = [grade and float(f"{grade:.6g}") for grade in graded]
    study = Comparison(setup=setup.id, part=name)
    return str(cached(study, compute, listed.id, method_id(part.engine), failed, rounded).id)


def save_verification(
    setup: Setup, comparisons: Sequence[str], engine: Engine, tested: Engine
) -> Verification:
    """The study that sums up these comparisons."""

    def compute(study: Verification) -> None:
        summary = summarise(load_parts(study), setup.elements)
        study.uses = [Verdict(**use) for use in summary["uses"]]
        study.errors = {
            name: Error(**{key: error[key] for key in Error._fields})
            for name, error in summary["errors"].items()
        }

    study = Verification(
        potential=tested.title,
        model=getattr(tested, "model", None),
        engine=engine.title,
        is_dft=engine.is_dft,
        method=setup.method,
        elements=setup.elements,
        chemsys=chemical_system(setup.elements),
        setup=setup.id,
        comparisons=comparisons,
    )
    return cached(study, compute)


def load_parts(verification: Verification) -> dict[str, dict[str, Any]]:
    """By part: its `rows`, its `grades`, its number of `structures`, and what it `skipped`."""
    return {
        part["part"]: part | {"rows": list(store.load_rows(ComparisonRow, part["_id"]))}
        for part in store.stream(Comparison, verification.comparisons)
    }
