"""The parts of the test set, and the bench that they all start from."""

from collections.abc import Iterable, Sequence
from importlib.util import find_spec

from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from hullward.assyst.settings import Scope
from hullward.assyst.verify import bulk, defects, mechanics, stability
from hullward.assyst.verify.bench import Answer, Bench, Case, Part, Side, answers_of
from hullward.assyst.verify.phases import Start, became_another
from hullward.engines import Engine
from hullward.errors import HullwardError, InputError
from hullward.progress import log

PARTS: dict[str, type[Part]] = {
    "bulk": bulk.Bulk,
    "curves": bulk.Curves,
    "hulls": bulk.Hulls,
    "phonons": bulk.Phonons,
    "elastic": mechanics.Elastic,
    "defects": defects.PointDefects,
    "surfaces": defects.Surfaces,
    "boundaries": defects.Boundaries,
    "faults": mechanics.Faults,
    "sqs": defects.Solutions,
    "repulsion": stability.Repulsion,
    "dynamics": stability.Dynamics,
}
_NO_ICET = "the part sqs needs icet: install the extra `sqs`"


def checked_parts(wanted: Sequence[str]) -> list[str]:
    """These parts in their usual order; for none, all that can run with what is installed."""
    if strangers := [part for part in wanted if part not in PARTS]:
        raise InputError(f"there is no part {strangers[0]!r}; choose from {', '.join(PARTS)}")
    if not find_spec("icet"):
        if "sqs" in wanted:
            raise InputError(_NO_ICET)
        if not wanted:
            log.warning("Solid solutions are not verified, as %s", _NO_ICET)
            return [part for part in PARTS if part != "sqs"]
    return [part for part in PARTS if part in wanted or not wanted]


def set_bench(
    elements: Sequence[str],
    engine: Engine,
    tested: Engine,
    scope: Scope,
    relaxed: Iterable[tuple[Start, Answer]],
) -> Bench:
    """Let the potential relax each phase that the engine has `relaxed`, from the engine's minimum."""
    starts: list[Start] = []
    theirs: dict[str, Atoms] = {}
    for start, end in relaxed:
        if isinstance(end, Atoms) and not became_another(start, end, starts):
            starts.append(start)
            theirs[start.name] = end
    for symbol in elements:
        if not any(end.symbols.species() == {symbol} for end in theirs.values()):
            raise HullwardError(f"the engine relaxed no phase of {symbol}. Remove the cause, and retry")
    ours, failures = {}, {}
    for name, own in zip(theirs, answers_of(tested, list(theirs.values()), "full"), strict=True):
        if isinstance(own, str):
            failures[name] = own
            if isinstance(own := answers_of(tested, [theirs[name]])[0], str):
                raise HullwardError(f"{tested.title} gives no energy for {name}: {own}")
        ours[name] = own
    rivals = frozenset(start.name for start in starts if start.rival)
    return Bench(elements, engine, tested, scope, Side(theirs), Side(ours), rivals, failures)


def with_energy(atoms: Atoms, energy: float) -> Atoms:
    """A copy with this total energy in eV."""
    copy = atoms.copy()
    copy.calc = SinglePointCalculator(copy, energy=energy)
    return copy


def guess_cases(
    elements: Sequence[str], engine: Engine, scope: Scope, starts: Sequence[Start], parts: Sequence[str]
) -> dict[str, list[Case]]:
    """Roughly what the engine would be asked for, by part, if the phases stayed as they start."""
    starts = [start for start in starts if len(start.atoms) <= scope.max_atoms]
    # With all energies equal, each element's first lattice counts as its ground state.
    side = Side({start.name: with_energy(start.atoms, 0.0) for start in starts})
    rivals = frozenset(start.name for start in starts if start.rival)
    bench = Bench(elements, engine, engine, scope, side, side, rivals, {})
    cases = {"phases": [Case(start.name, start.name, start.atoms, "full") for start in starts]}
    return cases | {name: found for name in parts if (found := list(PARTS[name](bench).cases()))}
