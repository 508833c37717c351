"""What `hullward doctor` checks. It installs, starts and downloads nothing."""

import hashlib
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from hullward import programs
from hullward.db import connection, server
from hullward.db.label_tables import FABER_FILES, FABER_URL
from hullward.errors import HullwardError
from hullward.foundation import weights
from hullward.settings import Settings, load_settings, settings_file

OK, LATER, FAULT = "ok", "later", "FAULT"
MIN_FREE = 10**9  # bytes

Finding = tuple[str, str, str]  # the state, the subject, and the facts or the fix


def examine() -> Iterator[Finding]:
    try:
        settings = load_settings()
    except HullwardError as error:
        yield FAULT, "settings", str(error)
        return
    yield OK, "settings", str(settings_file() or "no hullward.toml: defaults and HULLWARD_* variables")
    yield _database(settings)
    commands = {"qe": settings.pw_command, "lammps": settings.lammps_command}
    for name in ([] if settings.uri else ["mongodb"]) + [name for name, own in commands.items() if not own]:
        if programs.is_installed(name):
            yield OK, name, str(programs.prefix(name))
        else:
            yield (
                LATER,
                name,
                f"installed from conda-forge on first use, or now with `hullward doctor --install {name}`",
            )
    if programs.is_installed("lammps-mpi"):
        yield OK, "lammps-mpi", str(programs.prefix("lammps-mpi"))
    for key in ("pw_command", "mpi_command", "lammps_command", "vasp_command"):
        if line := getattr(settings, key):
            yield _command(key, line)
    if settings.pseudo_dir:
        found_any = any(settings.pseudo_dir.glob("*.[uU][pP][fF]"))
        yield (
            (OK if found_any else FAULT),
            "pseudo_dir",
            f"{settings.pseudo_dir}{'' if found_any else ' holds no .upf file'}",
        )
    for name, (file, sha256) in FABER_FILES.items():
        yield _published(name, FABER_URL + file, sha256, settings.data / file)
    yield _published("foundation", weights.URL, weights.SHA256, settings.data / weights.FILE)


def _published(name: str, url: str, sha256: str, path: Path) -> Finding:
    if not path.is_file():
        return LATER, name, f"downloaded on first use. With no internet, put {url} at {path}"
    if hashlib.sha256(path.read_bytes()).hexdigest() == sha256:
        return OK, name, str(path)
    return FAULT, name, f"{path} is not the published file. Replace it with {url}"


def _command(key: str, line: str) -> Finding:
    try:
        program, *_ = shlex.split(line)
    except ValueError:
        return FAULT, key, f"{line!r} is not a command. Check its quotes"
    if found := shutil.which(program):
        return OK, key, found
    return FAULT, key, f"{line!r} is not on PATH. Load its module, or give the full path"


def _database(settings: Settings) -> Finding:
    where = connection.describe(settings)
    if not settings.uri:
        if fault := _unusable(settings.home):
            return FAULT, "database", f"{fault}. Set HULLWARD_HOME to another folder"
        if not server.find(settings.home):
            return OK, "database", f"{where}, which starts on first use"
    try:
        opened = connection.database(settings)
    except HullwardError as error:
        return FAULT, "database", f"{where}: {error}"
    return OK, "database", f"{opened.name!r} on {where}"


def _unusable(folder: Path) -> str | None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        return f"cannot write to {nearest}"
    return f"less than 1 GB is free in {nearest}" if shutil.disk_usage(nearest).free < MIN_FREE else None
