"""Hashes of the files behind an engine, so that a method follows their content and not their names."""

import hashlib
import os
from pathlib import Path

from hullward.errors import InputError, ProgramError
from hullward.files import checksum

MAX_FILES = 10_000


def file_digest(path: str | Path) -> str:
    """A hash of a file's content, or of the names and contents of a folder's files that are not hidden."""
    path = Path(path)
    try:
        if path.is_dir():
            listing = "".join(f"{file.relative_to(path)}\0{file_digest(file)}\n" for file in _members(path))
            return hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()[:16]
        return checksum(path)[:16]
    except OSError as error:
        raise ProgramError(f"cannot read the potential {path}: {error.strerror}") from None


def _members(folder: Path) -> list[Path]:
    files: list[Path] = []
    for count, (parent, folders, names) in enumerate(os.walk(folder, followlinks=True)):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        files += (Path(parent, name) for name in names if not name.startswith("."))
        if max(count, len(files)) > MAX_FILES:
            raise InputError(f"{folder} holds over {MAX_FILES:,} files. Give the model a folder of its own")
    return sorted(file for file in files if file.is_file())
