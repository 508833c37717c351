"""Free energies and antisites, between their documents and the objects that compute with them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import numpy as np

from hullward.db import cache, store
from hullward.schemas.studies.phases import Antisites, PhaseFreeEnergy, StudiedPhase, Swap
from hullward.thermo.free_energy.defects import Antisite, Defects
from hullward.thermo.free_energy.results import FreeEnergy, Rejected

S = TypeVar("S", PhaseFreeEnergy, Antisites)


def cached_free_energy(request: PhaseFreeEnergy, compute: Callable[[], FreeEnergy]) -> PhaseFreeEnergy:
    """The stored answer to a request, which is computed first if there is none."""

    def outcomes() -> dict[str, Any]:
        found = compute()
        arrays = {"temperatures": found.temperatures, "gibbs": found.values, "covariance": found.covariance}
        return {name: array.tolist() for name, array in arrays.items()} | {
            "cell_atoms": found.atoms,
            "cell_fractions": found.fractions,
            "dissipation": found.dissipation,
            "notes": found.notes,
            "grade": found.grade,
        }

    return _cached(request, outcomes)


def cached_antisites(request: Antisites, compute: Callable[[], Defects]) -> Antisites:
    """The stored answer to a request, which is computed first if there is none."""

    def outcomes() -> dict[str, Any]:
        found = compute()
        return asdict(found) | {"antisites": [Swap(**site._asdict()) for site in found.antisites]}

    return _cached(request, outcomes)


def _cached(request: S, outcomes: Callable[[], dict[str, Any]]) -> S:
    """A rejection is stored too, as the same inputs would meet it again."""

    def fill(document: S) -> None:
        try:
            fields = outcomes()
        except Rejected as rejection:
            fields = {"rejected": rejection.cause, "message": rejection.message}
        for name, value in fields.items():
            document[name] = value

    return cache.cached(request, fill)


@dataclass(frozen=True)
class Outcomes:
    """What is stored of a study's phases, by name. Each failure is in `rejected` or `rejected_defects`."""

    energies: dict[str, FreeEnergy]
    rejected: dict[str, Rejected]
    defects: dict[str, Defects]
    rejected_defects: dict[str, Rejected]

    @classmethod
    def load(cls, phases: Sequence[StudiedPhase]) -> "Outcomes":
        found = cls({}, {}, {}, {})
        for phase in phases:
            if (g := store.load(PhaseFreeEnergy, phase.free_energy)).rejected:
                found.rejected[phase.name] = Rejected(g.rejected, g.message)
                continue
            curve = np.array(g.temperatures), np.array(g.gibbs), np.array(g.covariance)
            found.energies[phase.name] = FreeEnergy(
                dict(g.cell_fractions),
                not g.structure,
                *curve,
                g.cell_atoms,
                g.dissipation,
                [*g.notes],
                g.grade,
            )
            if not phase.antisites:
                continue
            if (d := store.load(Antisites, phase.antisites)).rejected:
                found.rejected_defects[phase.name] = Rejected(d.rejected, d.message)
            else:
                sites = [Antisite(**site.to_mongo()) for site in d.antisites]
                found.defects[phase.name] = Defects(
                    d.group, d.energy, sites, d.swapped, [*d.notes], {**d.filled}
                )
        return found
