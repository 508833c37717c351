"""Gives LAMMPS's `pair_style mliap unified` its forces from hullward's kernel.

A copy of this file is exported with each potential, and runs in LAMMPS's own Python, which has NumPy but not
hullward. So each MPI rank starts hullward's Python as a second process, and passes it the vectors to the
neighbours through shared memory. One waits while the other works, so a rank still takes one core.
"""

# ruff: noqa: E402, PTH112, PTH120 (the search path must be right before anything else is imported)
import os
import sys


def _use_lammps_libraries() -> None:
    """An embedded Python adopts the libraries of the first `python3` on the PATH, even another version's."""
    for prefix in (os.path.dirname(os.path.dirname(os.path.realpath("/proc/self/exe"))), sys.base_prefix):
        library = "{}/lib/python{}.{}".format(prefix, *sys.version_info)
        if os.path.isdir(f"{library}/site-packages/lammps"):
            own = [library, f"{library}/lib-dynload", f"{library}/site-packages"]
            sys.path[:0] = [folder for folder in own if folder not in sys.path]
            return


if __name__ == "hullward_in_lammps":
    _use_lammps_libraries()

import atexit
import json
import mmap
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

ATOMS, PAIRS = 4096, 65_536  # the most that are passed at once, which keeps the shared memory at 4 MB
# `species`, `vectors` and `forces` have a row for each atom, and from row `ATOMS` on one for each pair.
LAYOUT = [
    ("count", "i8", ()),
    ("ends", "i8", (ATOMS + 1,)),
    ("energies", "f8", (ATOMS,)),
    ("species", "i8", (ATOMS + PAIRS,)),
    ("vectors", "f8", (ATOMS + PAIRS, 3)),
    ("forces", "f8", (ATOMS + PAIRS, 3)),
]


def shared_arrays(descriptor: int) -> dict[str, Any]:
    """The arrays of `LAYOUT`, in the open file that both processes map."""
    layout = np.dtype(LAYOUT)
    os.ftruncate(descriptor, layout.itemsize)
    record = np.ndarray((), layout, mmap.mmap(descriptor, layout.itemsize))
    return {name: record[name] for name, *_ in LAYOUT}


class Pair:
    """One rank's potential, with the attributes and methods that LAMMPS asks for."""

    ndescriptors = nparams = 1

    def __init__(self, potential: str, python: str, ranks: int) -> None:
        self._ranks = ranks
        with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as file:
            self._shared = shared_arrays(file.fileno())
            arguments = [potential, str(file.fileno()), repr(LAYOUT)]
            # -E and -P keep the modules of LAMMPS's Python, and of the working folder, out of hullward's.
            self._kernel: Any = subprocess.Popen(
                [python, "-E", "-P", "-m", "hullward.mtp.lammps.server", *arguments],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[file.fileno()],
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            )
        atexit.register(self._kernel.communicate)
        assert self._kernel.stdout
        about = json.loads(self._answer(self._kernel.stdout.readline()))
        # LAMMPS takes twice `rcutfac` as the cutoff.
        self.element_types, self.rcutfac = about["elements"], about["cutoff"] / 2

    def compute_descriptors(self, data: Any) -> None:
        """`compute_forces` does all the work."""

    compute_gradients = compute_descriptors

    def compute_forces(self, data: Any) -> None:
        """Sets the energies of this rank's atoms, and adds each pair's force and virial."""
        data.energy = 0.0
        if not data.nlistatoms:
            return
        shared, ends = self._shared, np.append(0, np.cumsum(data.numneighs))
        energies, gradients = np.empty(data.nlistatoms), np.empty((data.npairs, 3))
        first = 0
        while first < len(energies):
            last = min(first + ATOMS, int(np.searchsorted(ends, ends[first] + PAIRS, "right")) - 1)
            if last == first:
                self._fail(f"An atom has over {PAIRS:,} neighbours. Lengths must be in Å.")
            count, pairs = last - first, slice(ends[first], ends[last])
            rows = slice(ATOMS, ATOMS + pairs.stop - pairs.start)
            shared["count"][...] = count
            shared["ends"][: count + 1] = ends[first : last + 1] - ends[first]
            shared["species"][:count] = data.ielems[first:last]
            if data.npairs:
                shared["species"][rows] = data.jelems[pairs]
                # Inversion leaves the energy as it is, and turns the forces into the gradients.
                np.negative(data.rij[pairs], out=shared["vectors"][rows])
            self._ask()
            energies[first:last], gradients[pairs] = shared["energies"][:count], shared["forces"][rows]
            first = last
        data.eatoms, data.energy = energies, energies.sum()
        if data.npairs:
            data.update_pair_forces(gradients)

    def _ask(self) -> None:
        try:
            self._kernel.stdin.write(b".")
        except BrokenPipeError:
            self._answer(b"")
        self._answer(self._kernel.stdout.read(1))

    def _answer(self, answer: bytes) -> bytes:
        if not answer:
            self._fail(f"hullward's kernel has stopped, with the exit status {self._kernel.wait()}.")
        return answer

    def _fail(self, message: str) -> None:
        if self._ranks > 1:
            # LAMMPS would wait for ever for the other ranks to meet the same error.
            print(message, file=sys.stderr, flush=True)
            os._exit(1)
        raise RuntimeError(message)


def _found(python: str) -> str:
    if os.access(python, os.X_OK):
        return python
    if command := shutil.which("hullward"):
        return str(Path(command).resolve().with_name("python"))
    raise RuntimeError("hullward is not on this machine's PATH. Put it there, or include lammps.in instead.")


def load(pointer: Any, potential: str, python: str) -> None:
    """Makes a potential the one that `pair_style mliap unified EXISTS` takes.

    Args:
        pointer: The running LAMMPS, as its `python` command passes it.
        potential: The path of the `.mtp` file.
        python: The Python that has hullward. On a machine without it, the command `hullward` leads to one.
    """
    import lammps.mliap

    program = lammps.lammps(ptr=pointer)
    if (units := program.extract_global("units")) != "metal":
        raise RuntimeError(f"The potential is in eV and Å, so it needs `units metal`, not `units {units}`.")
    if "mliap_unified_couple" not in (*sys.builtin_module_names, *sys.modules):
        lammps.mliap.activate_mliappy(program)  # LAMMPS is a library in someone's Python script.
    # This file is run anew at every `include`, and LAMMPS never frees what it was given.
    loaded, content = vars(lammps.mliap).setdefault("hullward_pairs", {}), Path(potential).read_bytes()
    if content not in loaded:
        loaded[content] = Pair(potential, _found(python), program.extract_setting("world_size"))
    lammps.mliap.load_unified(loaded[content])
