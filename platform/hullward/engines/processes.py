"""Programs that never outlive their caller, even one that is killed with SIGKILL."""

import contextlib
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import psutil

from hullward.errors import ProgramError
from hullward.settings import load_settings

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# A lone Open MPI process would otherwise probe, and listen on, every network interface.
NO_NETWORK = {"OMPI_MCA_btl": "self", "OMPI_MCA_pml": "ob1"}

_LAUNCHERS = ("mpirun", "mpiexec", "srun", "aprun", "jsrun", "ibrun")
# For Open MPI 4 and 5, Intel MPI and MVAPICH.
_UNBOUND = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "I_MPI_PIN": "0",
    "MV2_ENABLE_AFFINITY": "0",
}

# The caller holds the only writing end of the guard's pipe. When it closes, for whatever reason, the
# guard ends its process group: first politely, so that an MPI launcher can end its ranks.
_GUARD = 'trap \'\' TERM; read _; kill -TERM 0; sleep 1; [ -z "$1" ] || rm -rf -- "$1"; kill -KILL 0'


def usable_cores() -> int:
    """The `cores` setting, else the physical cores that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return load_settings().cores or min(allowed, psutil.cpu_count(logical=False) or allowed)


@contextlib.contextmanager
def guarded(
    command: Sequence[str], scratch: Path | None = None, **popen: Any
) -> Iterator[subprocess.Popen[Any]]:
    """A running program, ended with all its children on leaving the block or when the caller dies.

    The folder `scratch` is removed if the caller dies.
    """
    quiet = subprocess.DEVNULL
    popen.setdefault("stdin", quiet)
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "hullward-guard", str(scratch or "")],
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        process_group=0,
    ) as guard:
        try:
            with subprocess.Popen(command, process_group=guard.pid, **popen) as program:
                try:
                    yield program
                finally:
                    if program.poll() is None:
                        program.terminate()
                        with contextlib.suppress(subprocess.TimeoutExpired):
                            program.wait(2)
                        program.kill()
        finally:
            os.killpg(guard.pid, signal.SIGKILL)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder under the `scratch` setting, removed afterwards."""
    parent = load_settings().scratch
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix="hullward-run-", dir=parent, ignore_cleanup_errors=True
    ) as folder:
        yield Path(folder)


def run_program(command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> tuple[int, str]:
    """The exit status and all output of a program run in a scratch folder.

    Variables that the user has set win over `environment`.
    """
    log = folder / "output.txt"
    variables = {**unbound(), **environment, **os.environ}
    with (
        log.open("wb") as output,
        guarded(command, folder, cwd=folder, env=variables, stdout=output, stderr=output) as program,
    ):
        status = program.wait()
    return status, log.read_text(errors="replace")


def user_command(setting: str, text: str) -> list[str]:
    """The words of a command from the settings, its program found on the PATH."""
    try:
        program, *arguments = shlex.split(text)
    except ValueError as error:
        raise ProgramError(f"the setting {setting} ({text!r}) is not a command: {error}") from None
    found = shutil.which(Path(program).expanduser())
    if not found:
        raise ProgramError(f"{program} was not found or cannot be run: correct the setting {setting}")
    return [str(Path(found).absolute()), *arguments]


def launcher() -> list[str]:
    """The words of the `mpi_command` setting, if any."""
    text = load_settings().mpi_command
    return user_command("mpi_command", text) if text else []


def ranks(command: str | None = None) -> int | None:
    """The processes that one run of a command from the settings starts; None if its launcher does not say.

    The launcher is `mpi_command`, or the command's own first word.
    """
    mpi = load_settings().mpi_command
    words = f"{mpi or ''} {command or ''}".replace("=", " ").split()
    if not mpi and not (words and Path(words[0]).name.startswith(_LAUNCHERS)):
        return 1
    for option, value in itertools.pairwise(words):
        if option in {"-n", "-np", "--np", "--ntasks"} and value.isdecimal():
            return int(value)
    return None


def unbound() -> dict[str, str]:
    """Variables that let several launches share a machine. Each would bind its ranks to the first cores."""
    settings, machine = load_settings(), psutil.cpu_count(logical=False) or 1
    commands = (settings.pw_command, settings.vasp_command, settings.lammps_command)
    # One launch that fills the machine is faster bound.
    return {} if any((ranks(command) or machine) >= machine > 1 for command in commands) else _UNBOUND


def cause_of(status: int) -> Literal["killed", "crash"]:
    """Why a program ended with this status. A shell or a launcher reports a signal as 128 + its number."""
    from_outside = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGXCPU)
    return "killed" if -status in from_outside or status - 128 in from_outside else "crash"
