"""Nequix's weights files (Koker et al., arXiv:2508.16067), and where the default one comes from.

A file is one line of JSON settings, and then the arrays as .npy records in a fixed order.
"""

import hashlib
import io
import json
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from hullward.downloads import published_file
from hullward.errors import InputError

NAME = "Nequix-OAM-1"
FILE = "nequix-oam-1.nqx"
SHA256 = "6a43475eaeb32a7a049f36c1306d78aa1e7a17e8af37aeda7901c8fec0ca845c"
URL = f"https://github.com/atomicarchitects/nequix/raw/9c852a9c4cce69ae5e75bc5a2cf670be21ff8c28/models/{FILE}"
CREDIT = f"{NAME} by Koker et al., arXiv:2508.16067 and arXiv:2601.07742, MIT licence"
MAX_BYTES = 500 * 2**20

_Size = Annotated[int, Field(ge=1, le=4096)]
_Positive = Annotated[float, Field(gt=0, le=1000)]


class Architecture(BaseModel):
    """The settings of a file that decide its network."""

    atomic_numbers: list[Annotated[int, Field(ge=1, le=118)]] = Field(min_length=1)
    hidden_irreps: str = Field(
        pattern=r"^ *\d{1,4}x0e( *\+ *\d{1,4}x1o( *\+ *\d{1,4}x2e( *\+ *\d{1,4}x3o)?)?)? *$"
    )
    lmax: int = Field(ge=0, le=3)
    cutoff: float = Field(gt=0, le=20)
    n_layers: int = Field(ge=1, le=32)
    radial_basis_size: _Size
    radial_mlp_size: _Size
    radial_mlp_layers: int = Field(ge=0, le=32)
    radial_polynomial_p: _Positive
    index_weights: Literal[False]
    layer_norm: bool
    avg_n_neighbors: _Positive
    scale: FiniteFloat
    shift: FiniteFloat

    @property
    def channels(self) -> list[int]:
        """Of the hidden features, for l = 0 to 3."""
        given = [int(part.partition("x")[0]) for part in self.hidden_irreps.split("+")]
        return given + [0] * (4 - len(given))


class LayerWeights(NamedTuple):
    """One layer's arrays. Each linear map has a normalised (in, out) matrix for l = 0 to 3.

    Attributes:
        paths: the degrees of feature, harmonic and product, in the order of the radial network's outputs.
        radial: the matrices of that network.
        norm: the layer norm's factors for each degree; ones if there is no norm.
    """

    paths: list[tuple[int, int, int]]
    radial: list[np.ndarray]
    send: list[np.ndarray]
    mix: list[np.ndarray]
    skip: list[np.ndarray]
    norm: list[np.ndarray]


@dataclass(frozen=True)
class Weights:
    """The content of a file. An atom's energy is `atom_energies` + `shift` + `scale` × its `readout`."""

    architecture: Architecture
    sha256: str
    atom_energies: np.ndarray
    layers: list[LayerWeights]
    readout: np.ndarray


def default_weights() -> Path:
    """The file of Nequix-OAM-1 in the data folder, downloaded from its makers if it is not there."""
    return published_file(URL, SHA256, CREDIT)


def read_weights(path: str | Path) -> Weights:
    """Reads a `.nqx` file, and checks every array against the settings in its first line."""
    with Path(path).open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB, so it is no Nequix weights file")
    records = io.BytesIO(content)
    try:
        architecture = Architecture.model_validate(json.loads(records.readline(2**20)))
        return _read_arrays(records, architecture, hashlib.sha256(content).hexdigest())
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"{path} is no Nequix network that hullward can run. Its setting "
            f"{'.'.join(map(str, fault['loc']))!r} is the cause: {fault['msg']}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is no Nequix weights file (.nqx): {error}") from None


def _read_arrays(records: io.BytesIO, architecture: Architecture, sha256: str) -> Weights:
    def array(*shape: int) -> np.ndarray:
        if 0 in shape:
            return np.zeros(shape)
        np.lib.format.read_magic(records)
        found, fortran, kind = np.lib.format.read_array_header_1_0(records)
        if found != shape or kind.kind != "f":
            raise ValueError(f"an array has the shape {found} of {kind}, where its settings need {shape}")
        values = np.frombuffer(records.read(kind.itemsize * int(np.prod(shape))), kind)
        if not np.isfinite(values).all():
            raise ValueError("a weight is not a finite number")
        return values.reshape(shape, order="F" if fortran else "C").astype(float)

    def linear(ins: list[int], outs: list[int]) -> list[np.ndarray]:
        return [array(n, m) / np.sqrt(max(n, 1)) for n, m in zip(ins, outs, strict=True)]

    species, hidden = len(architecture.atomic_numbers), architecture.channels
    atom_energies, layers, ins = array(species), [], [species, 0, 0, 0]
    for number in range(architecture.n_layers):
        outs = hidden if number < architecture.n_layers - 1 else [hidden[0], 0, 0, 0]
        paths = sorted(
            (
                (source, harmonic, product)
                for source in range(4)
                for harmonic in range(architecture.lmax + 1)
                for product in range(abs(source - harmonic), min(source + harmonic, 3) + 1, 2)
                if ins[source] and outs[product]
            ),
            key=lambda path: path[2],
        )
        summed = [sum(ins[path[0]] for path in paths if path[2] == degree) for degree in range(4)]
        sizes = [architecture.radial_mlp_size] * architecture.radial_mlp_layers
        sizes = [architecture.radial_basis_size, *sizes, sum(summed)]
        radial = [array(n, m) for n, m in pairwise(sizes)]
        update = [sum(outs), *outs[1:]]
        send, mix, skip = linear(ins, ins), linear(summed, update), linear(ins, update)
        norm = [array(n) if architecture.layer_norm else np.ones(n) for n in update]
        layers.append(LayerWeights(paths, radial, send, mix, skip, norm))
        ins = outs
    return Weights(architecture, sha256, atom_energies, layers, linear(hidden[:1], [1])[0])
