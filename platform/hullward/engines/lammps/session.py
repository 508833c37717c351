"""A running LAMMPS that answers commands."""

import contextlib
import os
import subprocess
import weakref
from collections.abc import Mapping, Sequence

from hullward import programs
from hullward.engines import processes
from hullward.engines.base import CalculationError
from hullward.settings import load_settings

_ANSWER = "hullward:"


def command() -> list[str]:
    if text := load_settings().lammps_command:
        return processes.user_command("lammps_command", text)
    return [str(programs.install("lammps") / "bin/lmp")]


class Session:
    """A running LAMMPS with a potential loaded. It ends when this object goes.

    `links` gives the file behind each name that the commands of `setup` use.
    """

    def __init__(self, links: Mapping[str, str], setup: Sequence[str]) -> None:
        stack = contextlib.ExitStack()
        self.close = weakref.finalize(self, stack.close)
        self.folder = stack.enter_context(processes.scratch_folder())
        self.process = stack.enter_context(
            processes.guarded(
                [*command(), "-log", "none", "-nocite"],
                self.folder,
                cwd=self.folder,
                env=processes.ONE_THREAD | processes.NO_NETWORK | dict(os.environ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        )
        for name, file in links.items():
            (self.folder / name).symlink_to(file)
        self.program = f"LAMMPS {self.ask(*setup, answer='$(version)')[0]}"

    def ask(self, *commands: str, answer: str) -> list[str]:
        """Run commands, then return the words that LAMMPS makes of `answer`."""
        # LAMMPS buffers its screen output, but closes a file that it has appended to.
        reply = f'print "{_ANSWER} {answer}" append /dev/stdout screen no'
        # Some file systems wait for the disk when a file is overwritten, but not for a new one.
        for name in ("commands", "forces"):
            (self.folder / name).unlink(missing_ok=True)
        (self.folder / "commands").write_text("\n".join([*commands, ""]))
        # Through a file, as a long script could fill both pipes at once.
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"include commands\n{reply}\n")
            self.process.stdin.flush()
        said = []
        for line in self.process.stdout:
            if _ANSWER in line:
                return line.partition(_ANSWER)[2].split()
            said.append(line.strip())
            if "ERROR" in line:
                break
        last = " ".join(said[-1:])
        cause = "crash" if "ERROR" in last else processes.cause_of(self.process.wait())
        with contextlib.suppress(BrokenPipeError):
            self.close()
        raise CalculationError(cause, f"LAMMPS ended: {last}")
