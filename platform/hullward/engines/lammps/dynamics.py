"""Forces for dynamics from a running LAMMPS, which keeps its neighbour list between steps.

`fix ipi` takes positions and gives forces over a socket, in i-PI's protocol and atomic units.
"""

import contextlib
import socket
import tempfile
import weakref
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.geometry import minkowski_reduce

from hullward.crystals.forces import Evaluation
from hullward.engines.lammps.session import Session
from hullward.errors import ProgramError

SKIN = 1.6  # Å
# The constants of fix ipi, with LAMMPS's Boltzmann constant in metal units.
_BOHR, _HARTREE = 0.52917721, 8.617343e-5 / 3.1668152e-6
_HEADER = 12
_START_SECONDS = 120


class LammpsForces:
    """`Forces` from a session that holds these atoms. It answers nothing else, and ends with this object."""

    def __init__(self, session: Session, atoms: Atoms) -> None:
        stack = contextlib.ExitStack()
        self.close = weakref.finalize(self, stack.close)
        self._session = session
        stack.callback(self._session.close)
        # LAMMPS looks for the socket under /tmp/ipi_ and nowhere else. The folder keeps other users out.
        with (
            tempfile.TemporaryDirectory(prefix="ipi_", dir="/tmp") as folder,
            socket.socket(socket.AF_UNIX) as server,
        ):
            server.bind(f"{folder}/socket")
            server.listen(1)
            server.settimeout(_START_SECONDS)
            name = Path(folder).name.removeprefix("ipi_")
            commands = (f"neighbor {SKIN} bin", f"fix forces all ipi {name}/socket 1 unix", "run 2000000000")
            assert self._session.process.stdin
            self._session.process.stdin.write("\n".join([*commands, ""]))
            self._session.process.stdin.flush()
            try:
                self._socket = stack.enter_context(server.accept()[0])
            except TimeoutError:
                raise ProgramError("LAMMPS did not start `fix ipi`. It needs the MISC package") from None
        self._size, self._cell = len(atoms), np.zeros((3, 3))
        self._shorter = minkowski_reduce(atoms.cell.array)[1]
        self._answer = bytearray(_HEADER + 8 + 4 + 24 * len(atoms) + 72 + 4)

    def __call__(self, positions: np.ndarray, cell: np.ndarray) -> Evaluation:
        if not np.array_equal(cell, self._cell):
            self._set_cell(cell)
        fractional = positions @ self._inverse
        inside = (fractional - np.rint(fractional)) @ self._box
        try:
            self._socket.sendall(b"".join([self._opening, inside.tobytes(), b"GETFORCE    "]))
            self._receive(self._answer)
            self._receive(
                bytearray(int(np.frombuffer(self._answer, np.int32, offset=len(self._answer) - 4)[0]))
            )
        except OSError:
            assert self._session.process.stdout
            self._session.process.terminate()
            said = [line for line in self._session.process.stdout.read().splitlines() if "ERROR" in line]
            raise ProgramError(f"LAMMPS ended in the middle of a run. {' '.join(said[:1])}") from None
        energy = np.frombuffer(self._answer, float, 1, _HEADER)[0]
        rows = np.frombuffer(self._answer, float, 3 * self._size + 9, _HEADER + 12).reshape(-1, 3)
        upper = np.triu(rows[-3:])
        virial = self._turn.T @ (upper + np.triu(upper, 1).T) @ self._turn
        return Evaluation(
            _HARTREE * energy, rows[:-3] @ (self._turn * (_HARTREE / _BOHR)), -_HARTREE * virial
        )

    def _receive(self, buffer: bytearray) -> None:
        view = memoryview(buffer)
        while view:
            if not (count := self._socket.recv_into(view, len(view), socket.MSG_WAITALL)):
                raise ConnectionResetError
            view = view[count:]

    def _set_cell(self, cell: np.ndarray) -> None:
        """LAMMPS wants a lower triangular box. `_turn` takes its axes back to the cell's."""
        self._cell, reduced = cell.copy(), self._shorter @ cell
        box = np.linalg.cholesky(reduced @ reduced.T)
        self._inverse, self._box = np.linalg.inv(reduced), box / _BOHR
        self._turn = (self._inverse @ box).T
        # The protocol also carries the box's inverse, which LAMMPS reads and never uses.
        self._opening = b"POSDATA     " + self._box.T.tobytes() + bytes(72) + np.int32(self._size).tobytes()
