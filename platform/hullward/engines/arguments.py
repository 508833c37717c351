"""The files behind a calculator's arguments. A result depends on their content, and not on their place."""

import glob
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from hullward.crystals.formulas import ATOMIC_NUMBERS
from hullward.engines.digests import file_digest

# An argument with such a name is a setting or a log, even if a file of that name exists.
_NO_MODEL = frozenset({"label", "txt", "logfile", "log_file", "xc", "device", "mode"})
_MODEL = re.compile(r"model|pot|weight|param|checkpoint|pseudo|basis|network", re.IGNORECASE)
_WORK = re.compile(r"^directory$|cache|work|scratch|te?mp(_|dir|$)|log|out", re.IGNORECASE)
_MODEL_SUFFIXES = frozenset({".pt", ".pth", ".pb", ".ckpt", ".model", ".h5", ".safetensors", ".yace", ".skf"})
_WORD_WITH_A_DOT_OR_SLASH = re.compile(r"""[^\s,;="']*[./][^\s,;="']*""")

# Those of pathlib raise for a text that cannot be a path.
expanduser, isdir, isfile = os.path.expanduser, os.path.isdir, os.path.isfile
_listeners: list[set[str]] = []


def map_texts(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """`value` with every string or path in it, at any depth, replaced by `change(its key, it)`."""
    if isinstance(value, dict):
        return {name: map_texts(item, change, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(item, change, key) for item in value]
    return change(key, os.fspath(value)) if isinstance(value, str | Path) else value


def find_models(arguments: dict[str, Any], make: Callable[[], object]) -> tuple[Any, dict[str, list[str]]]:
    """The arguments with the paths of models made absolute, and those paths.

    A model is a file, a pattern or a folder; a file can also be one word of a longer text. A folder may be
    where the calculator works, so unless its argument's name tells, only some of its files count: those
    that `make` reads in making the calculator, and those that are named like models. They are listed with
    the folder's path. For any other path, the list is empty.
    """
    found: dict[str, list[str]] = {}
    read = cache(lambda: _files_read_by(make))

    def absolute(path: str, members: list[str]) -> str:
        resolved = str(Path(path).resolve())
        found[resolved] = members
        return resolved

    def word(match: re.Match[str]) -> str:
        return absolute(path, []) if isfile(path := expanduser(match[0])) else match[0]

    def change(key: str, text: str) -> str:
        if key in _NO_MODEL or text in ATOMIC_NUMBERS:
            return text
        if isfile(path := expanduser(text)) or _matches(path):
            return absolute(path, [])
        if not isdir(path):
            return text if key == "command" else _WORD_WITH_A_DOT_OR_SLASH.sub(word, text)
        if _MODEL.search(key) and not _WORK.search(key):
            return absolute(path, [])
        folder = Path(path).resolve()
        members = {file.relative_to(folder) for file in read() if file.is_relative_to(folder)}
        if not _WORK.search(key):
            members |= {Path(file.name) for file in folder.iterdir() if file.suffix in _MODEL_SUFFIXES}
        data = sorted(str(member) for member in members if not _is_code(member))
        return absolute(path, data) if data else text

    return map_texts(arguments, change), found


def model_digest(path: str, members: list[str]) -> str:
    """The hash of one of the models that `find_models` gives."""
    files = (
        [Path(path, member) for member in members] or (not Path(path).exists() and _matches(path)) or [path]
    )
    return "+".join(map(file_digest, files))


def _matches(text: str) -> list[str]:
    is_pattern = "*" in text and "." in text and " " not in text
    return sorted(glob.glob(text)) if is_pattern else []  # noqa: PTH207


def _is_code(file: Path) -> bool:
    return file.suffix in (".py", ".pyc") or any(
        p.startswith(".") or p == "site-packages" for p in file.parts
    )


@cache
def _listen() -> None:
    """Python's audit hooks cannot be removed, so there is one for good."""

    def hook(event: str, details: tuple[Any, ...]) -> None:
        reads = _listeners and event == "open" and details[2] & os.O_ACCMODE == os.O_RDONLY
        if reads and not isinstance(details[0], int):
            _listeners[-1].add(os.fsdecode(details[0]))

    sys.addaudithook(hook)


def _files_read_by(action: Callable[[], object]) -> set[Path]:
    _listen()
    _listeners.append(opened := set[str]())
    try:
        action()
    finally:
        _listeners.pop()
    return {Path(name).parent.resolve() / Path(name).name for name in opened if isfile(name)}
