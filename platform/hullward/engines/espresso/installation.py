"""The programs and pseudopotentials of Quantum ESPRESSO: the user's own, or else conda-forge's."""

import re
import shutil
from pathlib import Path

from hullward import programs
from hullward.engines import processes
from hullward.engines.espresso.pseudopotentials import Library, read_library
from hullward.engines.results import CalculationError
from hullward.errors import ProgramError
from hullward.settings import load_settings

# pw.x frees and reallocates large arrays in its inner loops. Keeping them from the kernel saves a fifth.
_ENVIRONMENT = processes.ONE_THREAD | {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def library() -> Library:
    """The user's pseudopotentials, else SSSP efficiency."""
    return read_library(load_settings().pseudo_dir or programs.install("qe") / "share/sssp/efficiency")


def command(program: str = "pw.x") -> list[str]:
    """The launcher and a program of Quantum ESPRESSO, which lies beside the user's pw.x if one is set."""
    if text := load_settings().pw_command:
        words = processes.user_command("pw_command", text)
        if program != "pw.x":
            words = processes.user_command("pw_command", str(Path(words[0]).with_name(program)))
    else:
        words = [str(programs.install("qe") / "bin" / program)]
    return processes.launcher() + words


def bader_program() -> str:
    """The user's `bader`, else the one that came with Quantum ESPRESSO."""
    if found := shutil.which("bader") or shutil.which("bader", path=programs.install("qe") / "bin"):
        return found
    raise ProgramError(
        "charges need the Henkelman group's program `bader`, of which conda-forge has no build for this "
        "machine. Compile it from its source and put it on the PATH"
    )


def execute(program: str, input_name: str, folder: Path) -> None:
    """Run a program on an input file in `folder`; raise with its own words if it fails."""
    alone = processes.ranks(load_settings().pw_command) == 1 and not processes.launcher()
    environment = _ENVIRONMENT | (processes.NO_NETWORK if alone else {})
    status, text = processes.run_program([*command(program), "-in", input_name], folder, environment)
    if stalled := re.search(r"convergence NOT achieved after\s+(\d+)", text):
        raise CalculationError("unconverged", f"no self-consistency after {stalled[1]} iterations")
    if status or "JOB DONE" not in text:
        boxed = re.search(r"%{20,}(.*?)%{20,}", text, re.DOTALL)
        words = " ".join((boxed[1] if boxed else text[-400:]).split())
        # A launcher ends the other ranks of a program that stops with an error of its own.
        cause = "crash" if boxed else processes.cause_of(status)
        raise CalculationError(cause, f"{program} ended with status {status}: {words}")
