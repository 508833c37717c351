"""CPU time and peak memory of a fit at the ASSYST paper's settings, and from them the cost of its own fit.

    OPENBLAS_NUM_THREADS=1 python benchmarks/mtp_scaling.py

The structures are like the paper's: Mg–Al–Ca cells of 1 to 10 atoms. A random potential stands in for DFT,
which serves for cost and says nothing of accuracy. Each fit takes two steps per stage, as the paper's would
in its last.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator

from hullward.mtp import Loss, Potential, fit_mtp, generate_basis
from hullward.mtp.fitting.first_guess import first_guess, free_coefficients, survey
from hullward.mtp.fitting.fit import schedule
from hullward.mtp.fitting.labelled import LabelledSet
from hullward.mtp.fitting.least_squares import Problem

ELEMENTS, LEVEL, CUTOFF, PAPER = ("Al", "Ca", "Mg"), 24, 8.2, 116_690
SIZES = np.arange(1, 11)
SHARES = (SIZES + 1) * (SIZES + 2) / ((SIZES + 1) * (SIZES + 2)).sum()  # as the number of stoichiometries


def structures(count):
    rng, basis = np.random.default_rng(0), generate_basis(12)
    radial, linear = (
        rng.normal(size=(3, 3, basis.n_radial, 8)) / 2.0 ** np.arange(8),
        rng.normal(size=len(basis)),
    )
    teacher = Potential(ELEMENTS, basis, 1.5, 6.0, radial, np.zeros(3), linear, 0.005)
    for _ in range(count):
        size = rng.choice(SIZES, p=SHARES)
        across = 2 if size % 2 == 0 else 3 if size == 9 else 1
        atoms = bulk("Al", a=np.cbrt(4 * rng.uniform(15, 45))) * (1, across, int(size) // across)
        atoms.symbols = rng.choice(ELEMENTS, size)
        atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.05, (3, 3))), scale_atoms=True)
        atoms.rattle(0.2, rng=rng)
        atoms.calc = SinglePointCalculator(atoms, **next(teacher.predict([atoms], threads=1))._asdict())
        yield atoms


def whole_fit(count):
    """Seconds without those of making the structures; MB; the potential."""
    making = [0.0]

    def frames():
        start = time.process_time()
        yield from structures(count)
        making[0] = time.process_time() - start

    start = time.process_time()
    potential = fit_mtp(frames(), LEVEL, CUTOFF, loss=Loss(), steps=2, threads=1)
    seconds = time.process_time() - start - making[0]
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, potential


def step_cost(potential):
    """Seconds per atom of one Levenberg–Marquardt step."""
    with LabelledSet() as data:
        indices = data.extend(structures(600))
        found = survey(data, indices, potential.elements, CUTOFF)
        guess, core = first_guess(found, LEVEL, CUTOFF, 8, None, wall=True)
        problem = Problem(data, indices, found.energies, core, Loss(), 1)
        first = problem.begin(guess)
        start = time.process_time()
        next(problem.descend(first))
        return (time.process_time() - start) / sum(data.sizes)


if __name__ == "__main__":
    for count in (1000, 10_000):
        with ProcessPoolExecutor(1) as process:  # for a peak memory of its own
            seconds, memory, potential = process.submit(whole_fit, count).result()
        print(
            f"{count:,} structures: {seconds:.0f} s, {memory:.0f} MB, {potential.report.steps} steps",
            flush=True,
        )
    per_atom = step_cost(potential)
    stages = schedule(round(PAPER * SIZES @ SHARES), free_coefficients(3, LEVEL, 8), steps=60)
    samples, passes = per_atom * sum(atoms * steps for atoms, steps in stages[:-1]), seconds * PAPER / count
    print(
        f"One step: {1000 * per_atom:.2f} ms per atom. Default stages (atoms, steps) for the paper: {stages}"
    )
    print(f"{PAPER:,} structures: {passes / 3600:.1f} h on the whole set + {samples / 3600:.1f} h on samples")
