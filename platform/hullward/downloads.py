"""Published files that are not shipped: fetched once into the data folder, and checked by their hash."""

from pathlib import Path

from hullward.errors import ProgramError
from hullward.files import checksum
from hullward.progress import log
from hullward.settings import load_settings


def published_file(url: str, sha256: str, credit: str) -> Path:
    """The checked file in the data folder, under the last part of its `url`. It is fetched if need be."""
    path = load_settings().data / url.rpartition("/")[2]
    present = path.exists()
    if present and checksum(path) == sha256:
        return path
    advice = (
        f"Fetch {url} (SHA-256 {sha256}) and put it at {path}, or set HULLWARD_DATA to a folder that holds it"
    )
    if present:
        raise ProgramError(f"{path} is not the published file: it is damaged, or another one. {advice}")
    import pooch

    log.info("Downloading %s to %s (once)", credit, path)
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", fname=path.name, path=path.parent))
    except (OSError, ValueError) as error:
        cause = "has the wrong content" if isinstance(error, ValueError) else "failed"
        raise ProgramError(f"the download {cause} ({type(error).__name__}). {advice}") from None
