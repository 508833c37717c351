"""What the jobs of one diagram hand to each other."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hullward.flows.free_energy import StoredPhase
from hullward.thermo.diagram.tdb_import import Assessment, read_tdb

# The fields of a `StudiedPhase`.
Computed = dict[str, Any]


class Request(BaseModel):
    """What was asked for, besides the Maker's settings. Paths are absolute."""

    elements: list[str]
    tdb: list[str] = []
    without: list[str] = []
    out: str | None = None

    def assessments(self) -> dict[str, Assessment]:
        """The TDB files by their titles."""
        names = [Path(file).name for file in self.tdb]
        return {
            name if names.count(name) == 1 else file: read_tdb(Path(file), self.elements, self.without)
            for name, file in zip(names, self.tdb, strict=True)
        }


class Schooling(BaseModel):
    """The ids of the steps that made a potential. `model` was fitted to `dataset`, after the `lessons`.

    Each of those holds the fields of a `Lesson`.
    """

    training: str
    search: str
    dataset: str
    model: str
    lessons: list[dict[str, Any]] = []


class Plan(Request):
    """The `crystals` are computed, and of the other `lattices` those that a quick look finds to be needed.

    `efforts` are the factors on the steps of the phases that needed more.
    """

    crystals: list[StoredPhase] = []
    lattices: list[StoredPhase] = []
    has_melt: bool = False
    efforts: dict[str, int] = {}
    schooling: Schooling | None = None
