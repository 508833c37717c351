"""Our kernel inside LAMMPS beside `pair_style mlip`: CPU time per step, and the trajectory.

python benchmarks/lammps_pair.py [POTENTIAL.mtp [STEPS]]

4,000 atoms on an fcc lattice at 800 K and zero pressure, on one rank and on two. The time is that of
all ranks and of the processes that they start, and leaves out the start-up.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase.build import bulk

from hullward import programs
from hullward.crystals.random.generation import usual_volume
from hullward.mtp import read_mtp
from hullward.mtp.lammps.export import fast_input, write_bridge

MPI = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,sm"]
MPI += ["--mca", "pml", "ob1", "--mca", "mpi_yield_when_idle", "1"]
SCRIPT = '''
units metal
read_data data
{pair}
python clock here """
def clock():
    import os
    ours = [os.getpid(), *open('/proc/thread-self/children').read().split()]
    with open('seconds', 'a') as file:
        print(sum(int(open('/proc/%s/schedstat' % p).read().split()[0]) for p in ours) / 1e9, file=file)
"""
velocity all create 1600 1 loop geom
timestep 0.002
fix 1 all npt temp 800 800 0.1 iso 0 0 1
run 0
python clock invoke
run {steps} pre no post no
python clock invoke
write_dump all custom end xu yu zu modify sort id format float %.16g
'''


def run(folder, pair, ranks, steps):
    """The CPU seconds per step, and the last positions."""
    binaries = programs.install("lammps" if ranks == 1 else "lammps-mpi") / "bin"
    launcher = [] if ranks == 1 else [binaries / "mpirun", *MPI, "-n", str(ranks)]
    (folder / "in").write_text(SCRIPT.format(pair=pair, steps=steps))
    (folder / "seconds").unlink(missing_ok=True)
    subprocess.run([*launcher, binaries / "lmp", "-in", "in"], cwd=folder, check=True, stdout=subprocess.PIPE)
    before, after = np.loadtxt(folder / "seconds").reshape(2, ranks).sum(axis=1)
    return (after - before) / steps, np.loadtxt(folder / "end", skiprows=9)


def main(path=Path(__file__).parents[1] / "examples/aluminium/potential.mtp", steps=40):
    potential = read_mtp(path)
    volume = np.mean([usual_volume(symbol) for symbol in potential.elements])
    atoms = bulk("Al", a=(4 * volume) ** (1 / 3), cubic=True) * 10
    atoms.symbols = np.random.default_rng(0).choice(potential.elements, len(atoms))
    print(potential)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ase.io.write(folder / "data", atoms, format="lammps-data", specorder=potential.elements)
        potential.write(folder / "potential.mtp")
        write_bridge(folder / "bridge.py")
        pairs = potential.lammps_input("potential.mtp"), fast_input(potential, "potential.mtp", "bridge.py")
        for ranks in (1, 2):
            (slow, theirs), (fast, ours) = (run(folder, pair, ranks, int(steps)) for pair in pairs)
            moved, apart = (np.abs(ours - other).max() for other in (atoms.positions, theirs))
            print(
                f"{ranks} rank(s): mlip {slow / len(atoms) * 1e6:.1f}, ours {fast / len(atoms) * 1e6:.2f} µs "
                f"per atom and step: {slow / fast:.1f} times. After {steps} steps the atoms have moved by up "
                f"to {moved:.2f} Å, and differ by {apart:.1e} Å",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
