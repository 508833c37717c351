"""Fitting a moment tensor potential to energies, forces and stresses.

The radial coefficients are few, so most steps are taken on a small sample of the structures. The sample then
grows fourfold, with a quarter of the steps, until it is the whole set. A large fit thus costs a few passes.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from ase import Atoms
from threadpoolctl import threadpool_limits

from hullward.errors import InputError
from hullward.mtp.accuracy import FitReport, errors_on
from hullward.mtp.basis import generate_basis
from hullward.mtp.fitting.checkpoint import Progress, load_checkpoint, save_checkpoint
from hullward.mtp.fitting.core import Core
from hullward.mtp.fitting.first_guess import first_guess, survey
from hullward.mtp.fitting.labelled import LabelledSet
from hullward.mtp.fitting.least_squares import Iterate, Loss, Problem
from hullward.mtp.grades import build_active_set, check_mode
from hullward.mtp.potential import GradeMode, Potential, check_elements
from hullward.progress import log, progress
from hullward.threads import thread_count

MAX_CUTOFF, MAX_RADIAL_SIZE, MAX_COEFFICIENTS = 20.0, 32, 20_000
_MAX_HELD_OUT, _MOST_LONE = 5000, 200
_FIRST_SAMPLE, _ATOMS_PER_COEFFICIENT, _GROWTH = 2500, 8, 4
_PATIENCE = 3
_MOST_REPAIRS, _REPAIR_STEPS, _MOST_HOSTS = 6, 3, 100
_FIRST_REWEIGHTINGS = 4  # Outliers hide in a plain fit, which they have pulled their way.


def fit_mtp(
    frames: Iterable[Atoms],
    level: int = 16,
    cutoff: float = 5.0,
    *,
    elements: Sequence[str] | None = None,
    loss: Loss | None = None,
    radial_size: int = 8,
    test: Iterable[Atoms] | None = None,
    holdout: float = 0.1,
    start: Potential | None = None,
    steps: int = 60,
    tolerance: float = 1e-3,
    grades: GradeMode | None = "atom",
    wall: bool = True,
    checkpoint: str | Path | None = None,
    threads: int | None = None,
) -> Potential:
    """Fits a potential. Its `report` holds the errors.

    Args:
        frames: read once. Each has an energy and forces, and perhaps a stress. `info["weight"]` multiplies a
            frame's share of the loss, and `info["method"]`, where present, must be the same for all.
        level: even, from 2 to 26.
        cutoff: in Å.
        elements: the order of the species. By default alphabetical.
        loss: the weights. By default MLIP's.
        radial_size: Chebyshev polynomials per radial function.
        test: frames to report errors on. Without them, the fraction `holdout` of `frames` (5,000 at most) is
            kept out, measured, and then put back for a last refit.
        start: a potential to take the first radial functions from, of any level, cutoff and elements.
        steps: the most steps on the first sample. With 0, the radial functions stay as they are.
        tolerance: a stage ends once steps lower the loss by less than this fraction each.
        grades: the kind of active set to build, or None to save its time.
        wall: False leaves out the repulsion, for a correction that is added to another potential.
        checkpoint: a file that is written after each step, resumed from if it exists, and removed at the end.
        threads: by default NUMBA_NUM_THREADS, else OMP_NUM_THREADS, else every core.
    """
    check_settings(level, cutoff, radial_size, holdout, steps, grades)
    loss, threads, checkpoint = (
        loss or Loss(),
        thread_count(threads),
        Path(checkpoint) if checkpoint else None,
    )
    with LabelledSet() as data, threadpool_limits(1):
        given = data.extend(progress(frames, "Reading structures"))
        elements = _elements(data, elements)
        found = survey(data, given, elements, cutoff)
        guess, core = first_guess(found, level, cutoff, radial_size, start, wall)
        count = _free_coefficients(guess, core)
        if count > MAX_COEFFICIENTS:
            raise InputError(
                f"The potential would have {count:,} coefficients, and the limit is "
                f"{MAX_COEFFICIENTS:,}. Lower the level, or use fewer elements."
            )
        if test is None:
            train, unseen = _hold_out(data, given, holdout)
        else:
            train, unseen = _hold_out(data, given, 0)[0], data.extend(test, "Test structure")
            if extra := set(data.elements) - set(elements):
                raise InputError(
                    f"The test set holds {', '.join(sorted(extra))}, which the training set lacks."
                )

        problem = Problem(data, train, found.energies, core, loss, threads)
        stages = _stages(problem, count, steps, warm=start is not None)
        # The guess itself cannot serve, as its last digits depend on the processor.
        origin = radial_size, start and (start.elements, start.min_dist, start.cutoff, start.radial.tolist())
        settings = (data.digest, len(train), elements, level, cutoff, loss, steps, tolerance, wall, origin)
        state = _run_stages(stages, Iterate(guess, np.inf), tolerance, checkpoint, _fingerprint(settings))
        problem, state = _made_safe(problem, state, stages[-1][1], tolerance)
        before = problem.core.added_to(state.iterate.potential)
        test_errors = errors_on(before, data, unseen, threads) if len(unseen) else None
        problem, last_steps = replace(problem, indices=np.append(train, unseen)), stages[-1][1] // _GROWTH
        if len(train) < len(given):
            *_, state = _stage(problem, last_steps, state._replace(losses=()), tolerance)
            problem, state = _made_safe(problem, state, last_steps, tolerance)

        potential = problem.core.added_to(state.iterate.potential)
        report = FitReport(
            errors_on(potential, data, given, threads), test_errors, state.iterate.loss, state.steps
        )
        if grades:
            active = build_active_set(
                potential, lambda: (b.cells for b in data.batches(given)), grades, threads
            )
            potential = replace(potential, active_set=active)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    return replace(potential, report=report)


def check_settings(
    level: int, cutoff: float, radial_size: int, holdout: float, steps: int, grades: GradeMode | None
) -> None:
    generate_basis(level)
    if grades is not None:
        check_mode(grades)
    for valid, rule, value in (
        (0 < cutoff <= MAX_CUTOFF, f"The cutoff must be above 0 and at most {MAX_CUTOFF:g} Å", cutoff),
        (
            radial_size in range(1, MAX_RADIAL_SIZE + 1),
            f"The radial size must be 1 to {MAX_RADIAL_SIZE}",
            radial_size,
        ),
        (0 <= holdout <= 0.5, "The held-out fraction must be from 0 to 0.5", holdout),
        (steps >= 0, "The number of steps must be 0 or more", steps),
    ):
        if not valid:
            raise InputError(f"{rule}, not {value}.")


def _free_coefficients(potential: Potential, core: Core) -> int:
    radial = potential.radial.size // core.size * core.space.shape[3]
    return int(potential.n_coefficients - potential.radial.size + radial)


def _elements(data: LabelledSet, given: Sequence[str] | None) -> tuple[str, ...]:
    if not len(data):
        raise InputError("There are no structures to fit to.")
    elements = tuple(data.elements if given is None else given)
    check_elements(elements)
    if sorted(elements) != data.elements:
        raise InputError(
            f"The structures hold {', '.join(data.elements)}, but the elements are {', '.join(elements)}. "
            "Give exactly those of the structures."
        )
    return elements


def _hold_out(data: LabelledSet, indices: np.ndarray, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """The training structures, shuffled so that any first few are a fair sample, and the held-out ones.

    A few free atoms and dimers among other structures are in every sample, and are never held out.
    """
    lone = np.array(data.lone, dtype=bool)[indices]
    if 0 < lone.sum() < min(len(lone), _MOST_LONE):
        train, unseen = _hold_out(data, indices[~lone], fraction)
        return np.concatenate([_hold_out(data, indices[lone], 0)[0], train]), unseen
    keys = np.array(data.keys)[indices]
    order = np.argsort(keys, kind="stable")
    count = min(int(fraction * len(indices)), _MAX_HELD_OUT)
    split = np.searchsorted(keys[order], keys[order[count]])
    return indices[order[split:]], indices[order[:split]]


def schedule(n_atoms: int, n_coefficients: int, steps: int, *, warm: bool = False) -> list[tuple[int, int]]:
    """The number of atoms in each ever larger sample, and the most steps on it."""
    first = max(_FIRST_SAMPLE, _ATOMS_PER_COEFFICIENT * n_coefficients)
    # Good radial functions would only be spoilt by the smallest sample.
    size, sizes = first * (_GROWTH if warm else 1), []
    while steps and 2 * size < n_atoms:
        sizes.append(size)
        size *= _GROWTH
    return [(size, min(steps, max(2, round(steps * first / size)))) for size in (*sizes, n_atoms)]


def _stages(problem: Problem, n_coefficients: int, steps: int, *, warm: bool) -> list[tuple[Problem, int]]:
    atoms = np.cumsum(np.array(problem.data.sizes)[problem.indices])
    return [
        (replace(problem, indices=problem.indices[: np.searchsorted(atoms, size) + 1]), most)
        for size, most in schedule(int(atoms[-1]), n_coefficients, steps, warm=warm)
    ]


def _fingerprint(settings: object) -> str:
    return hashlib.sha256(repr(settings).encode()).hexdigest()


def _run_stages(
    stages: list[tuple[Problem, int]],
    guess: Iterate,
    tolerance: float,
    checkpoint: Path | None,
    fingerprint: str,
) -> Progress:
    state = Progress(guess)
    if checkpoint and checkpoint.exists():
        state = load_checkpoint(checkpoint, fingerprint)
        log.info("Resuming from %s after %d steps", checkpoint, state.steps)
    for number in range(state.stage, len(stages)):
        begin = state if number == state.stage else state._replace(stage=number, losses=())
        for state in _stage(*stages[number], begin, tolerance):
            if checkpoint:
                save_checkpoint(checkpoint, fingerprint, state)
    return state


def _stage(problem: Problem, steps: int, state: Progress, tolerance: float) -> Iterator[Progress]:
    """Yields the state at the start and after each step."""
    if not state.losses:
        iterate = state.iterate
        blank = problem.loss.robust and not iterate.potential.linear.any()
        for _ in range(_FIRST_REWEIGHTINGS if blank else 1):
            iterate = problem.reweighted(iterate.potential).solve_linear(iterate.potential)
        # A sample's last steps fit its own noise with little damping, which a larger set would not bear.
        iterate = iterate._replace(damping=max(state.iterate.damping, 1e-7))
        state = state._replace(iterate=iterate, losses=(iterate.loss,))
    yield state
    descent = problem.descend(state.iterate)
    with progress(None, f"Fitting to {len(problem.indices):,} structures", steps, "step") as bar:
        bar.update(len(state.losses) - 1)
        while len(state.losses) <= steps and not _stalled(state.losses, tolerance):
            if (following := next(descent, None)) is None:
                break
            state = Progress(following, state.stage, (*state.losses, following.loss), state.steps + 1)
            bar.set_postfix(loss=f"{following.loss:.5g}", refresh=False)
            bar.update()
            yield state
    log.info(
        "Loss %.5g on %s structures after %d steps",
        state.iterate.loss,
        f"{len(problem.indices):,}",
        state.steps,
    )


def _made_safe(problem: Problem, state: Progress, steps: int, tolerance: float) -> tuple[Problem, Progress]:
    """Fits again with a safer core for as long as some pair fails to repel."""
    for _ in range(_MOST_REPAIRS if problem.core.heights.any() else 0):
        hosts = problem.data.structures(problem.indices[:_MOST_HOSTS])
        if not (core := problem.core.safer(problem.core.added_to(state.iterate.potential), hosts)):
            break
        log.info("Strengthening the repulsion at short range")
        problem = replace(problem, core=core)
        *_, state = _stage(problem, min(steps, _REPAIR_STEPS), state._replace(losses=()), tolerance)
    return problem, state


def _stalled(losses: tuple[float, ...], tolerance: float) -> bool:
    return len(losses) > _PATIENCE and losses[-_PATIENCE - 1] - losses[-1] < _PATIENCE * tolerance * abs(
        losses[-1]
    )
