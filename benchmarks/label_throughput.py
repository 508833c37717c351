"""Labels per second through flow and database, beside one atomate2 job per structure on the same server.

    python benchmarks/label_throughput.py [--size 10000] [--peer-size 100]

It works in a database of its own, which it drops. Imports are left out of both timings; the start of
our worker processes is counted. The last line is what flow and database add to a relaxation of ten atoms
by an engine that runs in batches, as an MTP does.
"""

import argparse
import contextlib
import os
import resource
import tempfile
import time
import uuid
import warnings
from dataclasses import dataclass

import numpy as np
import psutil
from ase.build import bulk
from ase.calculators.calculator import Calculator

from hullward.engines import Engine, Result

SHIFTS = np.indices((3, 3, 3)).reshape(3, -1).T - 1


class Repulsion(Calculator):
    """An exponential pair potential over the 27 nearest cells: a calculator that costs almost nothing."""

    implemented_properties = ("energy", "forces", "stress")

    def calculate(self, atoms, *args):
        super().calculate(atoms, *args)
        vectors = atoms.positions[None, :, None] - atoms.positions[:, None, None] + SHIFTS @ atoms.cell.array
        lengths = np.linalg.norm(vectors, axis=-1)
        lengths[lengths == 0] = np.inf
        pairs = 100 * np.exp(-3 * lengths)
        pulls = (-3 * pairs / lengths)[..., None] * vectors
        stress = np.einsum("ijsa,ijsb->ab", pulls, vectors) / 2 / atoms.get_volume()
        self.results = {
            "energy": pairs.sum() / 2,
            "forces": pulls.sum(axis=(1, 2)),
            "stress": stress.flat[[0, 4, 8, 5, 2, 1]],
        }


@dataclass(frozen=True, kw_only=True)
class Instant(Engine):
    """A stand-in that costs nothing: each of its relaxations just shifts the atoms."""

    name = "instant"
    in_process = True

    def physics(self):
        return {}

    def check(self, elements):
        pass

    def static(self, atoms):
        return Result(atoms, 1.0, atoms.positions, np.ones(6), self.name)

    def run_many(self, frames, task="static", every=0):
        for atoms in frames:
            atoms.positions += 0.01
            yield self.static(atoms)


def overhead(count, database):
    """CPU milliseconds per relaxation in this process and in the server. Each cell has other elements."""
    from hullward.flows.label import label_structures

    random, frames = np.random.default_rng(0), [bulk("Al").repeat((5, 2, 1)) for _ in range(count)]
    for atoms in frames:
        atoms.numbers = random.integers(3, 80, 4).repeat([1, 1, 2, 6])
        atoms.rattle(0.05, rng=random)
    server = psutil.Process(database.command("serverStatus")["pid"])
    start = np.array([time.process_time(), sum(server.cpu_times()[:2])])
    label_structures(frames, Instant(), "full")
    return 1000 * ([time.process_time(), sum(server.cpu_times()[:2])] - start) / count


def structures(count):
    frames = [bulk("Cu", cubic=True) for _ in range(count)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.1, seed=seed)
    return frames


def ours(frames, calculator):
    from hullward.engines import make_engine
    from hullward.flows.label import label_structures

    start = time.perf_counter()
    run = label_structures(frames, make_engine("ase", ["Cu"], calculator=calculator))
    assert len(run.labels) == len(frames)
    return len(frames) / (time.perf_counter() - start), run.computed


def atomate2(frames):
    from atomate2.ase.jobs import AseRelaxMaker
    from jobflow import Flow, JobStore, run_locally
    from maggma.stores import MongoStore
    from pymatgen.core import Structure

    from hullward.db.connection import database
    from hullward.flows.launch.job_store import job_store

    @dataclass
    class StaticMaker(AseRelaxMaker):
        relax_cell: bool = False
        steps: int = 1

        @property
        def calculator(self):
            return Repulsion()

    data = MongoStore.from_collection(database()["trajectories"])
    stores = JobStore(job_store().docs_store, additional_stores={"data": data})
    inputs = [Structure.from_ase_atoms(atoms) for atoms in frames]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run_locally(StaticMaker().make(inputs[0]), store=stores, log=False, ensure_success=True)
        start = time.perf_counter()
        run_locally(
            Flow([StaticMaker().make(s) for s in inputs]), store=stores, log=False, ensure_success=True
        )
    return len(frames) / (time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=10000)
    parser.add_argument("--peer-size", type=int, default=100)
    arguments = parser.parse_args()
    os.environ["HULLWARD_DATABASE"] = f"benchmark_{uuid.uuid4().hex}"
    warnings.simplefilter("ignore")
    from hullward.db.connection import database

    opened = database()
    try:
        frames = structures(arguments.size)
        rate, _ = ours(frames, "label_throughput:Repulsion")
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"hullward: {rate:.0f} labels/s, in {memory} MB")
        again, computed = ours(frames, "label_throughput:Repulsion")
        print(f"the same again: {again:.0f} labels/s, {computed} computed")
        if arguments.peer_size:
            peer = atomate2(frames[: arguments.peer_size])
            print(f"atomate2: {peer:.1f} labels/s; hullward is {rate / peer:.0f} times as fast")
        here, server = overhead(arguments.size, opened)
        print(f"flow and database per batched relaxation: {here:.2f} ms here, {server:.2f} ms in mongod")
    finally:
        opened.client.drop_database(opened.name)
