"""External programs, installed from conda-forge on first use."""

import asyncio
import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from hullward.errors import ProgramError
from hullward.progress import log
from hullward.settings import load_settings

PACKAGES = {
    # MongoDB 8 is reported not to start on some Linux kernels (SERVER-121912).
    "mongodb": ("mongodb 7.0.*",),
    "qe": ("qe 7.5.*", "sssp 1.1.2.*", "bader"),
    "lammps": ("lammps * cpu*",),
    "lammps-mpi": ("lammps * cpu*openmpi*",),
    "mlip": ("mlip",),
}
# Left out on a machine for which conda-forge has no build. What needs one says so.
_OPTIONAL = {"bader"}
_COMPLETE = ".complete"


def prefix(name: str) -> Path:
    """The folder in which the program is, or will be, installed."""
    recipe = hashlib.sha256(" ".join(PACKAGES[name]).encode()).hexdigest()[:8]
    return load_settings().programs / f"{name}-{recipe}"


def is_installed(name: str) -> bool:
    return (prefix(name) / _COMPLETE).exists()


def install(name: str) -> Path:
    """The program's conda prefix (executables are in its `bin`), installed now if it is missing."""
    target = prefix(name)
    if is_installed(name):
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if is_installed(name):
            return target
        log.info("Installing %s from conda-forge in %s (once)", name, target)
        shutil.rmtree(target, ignore_errors=True)
        # A notebook's own thread already runs an event loop.
        with ThreadPoolExecutor(1) as thread:
            error = thread.submit(asyncio.run, _install(PACKAGES[name], target)).exception()
        if error:
            raise ProgramError(
                f"could not install {name} from conda-forge: {error}. On a machine with no internet, "
                f"install it with `hullward doctor` on one that has it and sees the same {target.parent}"
            )
        (target / _COMPLETE).touch()
    return target


async def _install(specs: tuple[str, ...], target: Path) -> None:
    import rattler
    from rattler.exceptions import SolverError

    machine = rattler.VirtualPackage.detect()
    try:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    except SolverError:
        needed = [spec for spec in specs if spec not in _OPTIONAL]
        records = await rattler.solve(["conda-forge"], needed, virtual_packages=machine)
    await rattler.install(records, target, show_progress=False, execute_link_scripts=False)
