"""The state of a fit between two steps, on disk."""

import io
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hullward.errors import InputError
from hullward.files import write_atomically
from hullward.mtp.fitting.least_squares import Iterate
from hullward.mtp.potential import Potential


class Progress(NamedTuple):
    """The latest iterate; the stage, and its losses so far; the steps taken in all stages."""

    iterate: Iterate
    stage: int = 0
    losses: tuple[float, ...] = ()
    steps: int = 0


def save_checkpoint(path: Path, fingerprint: str, state: Progress) -> None:
    numbers = [state.iterate.loss, state.iterate.damping, state.stage, state.steps, *state.losses]
    buffer = io.BytesIO()
    arrays = state.iterate.potential.to_arrays()
    np.savez(buffer, allow_pickle=False, fingerprint=fingerprint, numbers=numbers, **arrays)
    write_atomically(path, buffer.getvalue())


def load_checkpoint(path: Path, fingerprint: str) -> Progress:
    try:
        with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as archive:
            arrays = dict(archive)
        found, (loss, damping, stage, steps, *losses) = arrays["fingerprint"], arrays["numbers"].tolist()
        potential = Potential.from_arrays(arrays)
    except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile):
        raise InputError(f"{path} is not a checkpoint of a fit. Name another file, or delete it.") from None
    if found != fingerprint:
        raise InputError(
            f"{path} is the checkpoint of a fit with other data or settings. Name another file, or delete it."
        )
    return Progress(Iterate(potential, loss, damping), int(stage), tuple(losses), int(steps))
