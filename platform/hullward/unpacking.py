"""Users' files, compressed or not, opened so that none can unpack to more than a limit."""

import bz2
import gzip
import io
import lzma
import zlib
from pathlib import Path
from typing import Any

from hullward.errors import InputError

# Numbers shrink to between a third and a thirtieth. Only padding shrinks this much.
MAX_RATIO = 200
_ALWAYS_ALLOWED = 10**7  # bytes
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".gzip": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def unpacked_name(path: Path) -> Path:
    """`train.xyz` for `data/train.xyz.gz`."""
    return Path(path.stem if path.suffix.lower() in _OPENERS else path.name)


def open_bytes(path: Path, limit: int) -> io.BufferedReader:
    """The content of a file, unpacked if its name ends in .gz, .gzip, .bz2 or .xz.

    An `InputError` is raised, here or while reading, if it is missing, damaged or over `limit` bytes.
    """
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    size, too_large = path.stat().st_size, f"{path} is larger than the limit of {limit / 10**6:,g} MB"
    if size > limit:
        raise InputError(too_large)
    if (opener := _OPENERS.get(path.suffix.lower())) is None:
        return path.open("rb")
    if (plausible := max(_ALWAYS_ALLOWED, MAX_RATIO * size)) < limit:
        limit = plausible
        too_large = (
            f"{path} unpacks to more than {MAX_RATIO} times its size, the limit for a compressed file. "
            "If it really holds data, unpack it first"
        )
    return io.BufferedReader(_Limited(opener(path), str(path), limit, too_large), 2**16)


def open_text(path: Path, limit: int) -> io.TextIOWrapper:
    """As `open_bytes`, read as UTF-8. Other bytes, as in a comment typed on Windows, become `�`."""
    return io.TextIOWrapper(open_bytes(path, limit), "utf-8-sig", errors="replace")


def read_text(path: Path, limit: int) -> str:
    """All of `open_text`."""
    with open_text(path, limit) as file:
        return file.read()


class _Limited(io.RawIOBase):
    def __init__(self, stream: io.BufferedIOBase, name: str, limit: int, too_large: str) -> None:
        self.stream, self.name, self.left, self.too_large = stream, name, limit, too_large

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self.stream.readinto(buffer)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{self.name} cannot be unpacked: {error}") from None
        self.left -= count
        if self.left < 0:
            raise InputError(self.too_large)
        return count

    def close(self) -> None:
        self.stream.close()
        super().close()
