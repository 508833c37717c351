"""The process that computes the forces of one LAMMPS rank. `pair.py` starts it."""

import json
import os
import signal
import sys

import numpy as np

from hullward.crystals.neighbours import Points, Shard
from hullward.errors import HullwardError, InputError
from hullward.mtp.files.mtp import read_mtp
from hullward.mtp.kernels import sites
from hullward.mtp.kernels.moments import lane_array, new_block
from hullward.mtp.lammps.pair import ATOMS, LAYOUT, PAIRS, shared_arrays


def serve(path: str, descriptor: str, layout: str) -> None:
    """Answers each byte on the standard input with one on the standard output, until LAMMPS closes it."""
    if layout != repr(LAYOUT):
        raise InputError("These files are from another release of hullward. Export the potential again.")
    potential, shared = read_mtp(path), shared_arrays(int(descriptor))
    species, forces = shared["species"], shared["forces"]
    # All atoms lie at the origin, and each pair ends on an atom of its own, whose force is then that pair's.
    rows = np.arange(ATOMS + PAIRS)
    points, listed = Points(shared["vectors"], rows, rows), rows[ATOMS:].astype(np.uint32)
    model, table, scratch = (
        potential.model,
        np.empty((ATOMS, sites.N_COLUMNS)),
        lane_array(sites.SCRATCH_ROWS),
    )
    print(json.dumps({"elements": potential.elements, "cutoff": potential.cutoff}), flush=True)
    while os.read(sys.stdin.fileno(), 1):
        count = int(shared["count"])
        shard = Shard(0, shared["ends"][: count + 1], listed)
        forces[: ATOMS + shard.ends[-1]] = 0.0
        sites.site_forces(model, points, species, shard, new_block(model, shard), scratch, table, forces)
        shared["energies"][:count] = table[:count, sites.ENERGY] + potential.species_energies[species[:count]]
        os.write(sys.stdout.fileno(), b".")


if __name__ == "__main__":
    # Ctrl-C reaches both processes, and this one ends when LAMMPS does.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        serve(*sys.argv[1:])
    except HullwardError as error:
        sys.exit(f"hullward: {error}")
