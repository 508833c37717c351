"""A snapshot of today's Materials Project, through its client `mp-api`.

Only the client's thermo route is used, and always with a query. Without one, and in its helpers for
entries and phase diagrams, the client reads from S3 instead of the endpoint that it was given.
"""

import itertools
import pickle
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, TypeVar

from ase import Atoms

from hullward.crystals.formulas import reduced_formula
from hullward.errors import HullwardError, InputError, ProgramError
from hullward.io.formats.tasks import dict_atoms
from hullward.progress import log, progress
from hullward.thermo.entries import Entry, formation_entries, subsystems
from hullward.thermo.references import ReferenceTable
from hullward.thermo.scales import MP_2020

# The service's default mixes in r2SCAN, and such energies hold within one chemical system only.
THERMO_TYPE = "GGA_GGA+U"
ATTEMPTS, PAUSE, TIMEOUT = 3, 2.0, 60  # The last two are in seconds.
PAGE = 1000
_SYSTEMS_PER_REQUEST = 100
_MOST_ENUMERATED = 10  # elements; beyond, the service is asked which systems it has
_FIELDS = ["material_id", "energy_per_atom", "energy_type", "entries", "deprecated", "builder_meta"]

T = TypeVar("T")


class ServiceError(HullwardError):
    """The Materials Project gave no complete answer."""


def fetch_snapshot(
    name: str, elements: Sequence[str] | None, key: str, spool: IO[bytes], endpoint: str | None = None
) -> tuple[ReferenceTable, Iterator[Atoms]]:
    """Every crystal of these elements, or with None of all, as `read_reference` gives a file's.

    The geometries wait in `spool`, an empty temporary file, so that memory holds one request's at a time.
    """
    if elements is not None and not elements:
        raise InputError("name the elements of the snapshot, as in Mg-Al-Ca")
    if len(key) != 32 or not (key.isascii() and key.isalnum()):
        raise InputError(
            "set MP_API_KEY to your key for the Materials Project, which has 32 letters and digits"
        )
    service = _Service(key, endpoint)
    version = service.version()
    totals: list[Entry] = []
    every, restricted = list(service.systems(elements)), 0
    elements = elements or sorted({symbol for system in every for symbol in system.split("-")})
    for start in progress(range(0, len(every), _SYSTEMS_PER_REQUEST), "Requests"):
        systems = every[start : start + _SYSTEMS_PER_REQUEST]
        for identity, document in service.search(_FIELDS, systems).items():
            if not document.get("deprecated"):
                entry, atoms = _crystal(identity, document)
                totals.append(entry._replace(structure=str(len(totals))))
                pickle.dump(atoms, spool)
                restricted += (document.get("builder_meta") or {}).get("license") == "BY-NC"
    if (now := service.version()) != version:
        raise ServiceError(
            f"the Materials Project went from version {version} to {now} meanwhile. Sync again"
        )
    if not elements:
        raise ServiceError("the Materials Project gave no crystal at all. Nothing was stored")
    if lacking := sorted(set(elements) - {entry.formula for entry in totals}):
        raise ServiceError(
            f"the Materials Project gave no crystal of {', '.join(lacking)}. Nothing was stored"
        )
    credit = (
        f"Materials Project, database version {version} (CC BY 4.0; Jain et al., APL Mater. 1, "
        "011002 (2013))."
    )
    if restricted:
        credit += f" {restricted} of its crystals are for non-commercial use only (CC BY-NC)."
    entries = formation_entries(totals)
    details = {"database_version": version, "thermo_type": THERMO_TYPE, "elements": sorted(elements)}
    spool.seek(0)
    structures = (pickle.load(spool) for _ in totals)
    return ReferenceTable.of_entries(name, MP_2020, credit, entries, **details), structures


def _crystal(identity: str, document: dict[str, Any]) -> tuple[Entry, Atoms]:
    """With its corrected total energy per atom."""
    try:
        atoms = dict_atoms(document["entries"][document["energy_type"]]["structure"])
        formula = reduced_formula(atoms.symbols.formula.count())
        return Entry(formula, float(document["energy_per_atom"]), id=identity), atoms
    except (KeyError, TypeError, ValueError) as error:
        raise ServiceError(
            f"the document of {identity} cannot be read ({error!r:.200}). Update mp-api"
        ) from None


class _Service:
    def __init__(self, key: str, endpoint: str | None) -> None:
        try:
            from mp_api.client.core.utils import validate_endpoint
            from mp_api.client.routes.materials.thermo import ThermoRester
        except ImportError:
            raise ProgramError("this needs mp-api: in hullward's checkout, run pip install '.[mp]'") from None
        self._key, self._endpoint = key, validate_endpoint(endpoint)
        # The client's own first call has no time limit, so ours goes before it.
        self.version()
        self._thermo = self._patiently(
            lambda: ThermoRester(
                key, self._endpoint, use_document_model=False, mute_progress_bars=True, timeout=TIMEOUT
            )
        )

    def version(self) -> str:
        import requests

        def ask() -> str:
            response = requests.get(f"{self._endpoint}heartbeat", timeout=TIMEOUT)
            response.raise_for_status()
            return str(response.json()["db_version"])

        return self._patiently(ask)

    def systems(self, elements: Sequence[str] | None) -> Iterable[str]:
        """The chemical systems of these elements, or of any, that could hold a crystal."""
        if elements and len(elements) <= _MOST_ENUMERATED:
            return subsystems(elements)
        known = {document["chemsys"] for document in self.search(["material_id", "chemsys"]).values()}
        return sorted(system for system in known if not elements or set(system.split("-")) <= set(elements))

    def search(self, fields: list[str], systems: list[str] | None = None) -> dict[str, dict[str, Any]]:
        """All documents by id. The client would take an empty or repeated page for a whole answer."""
        from emmet.core.mpid import AlphaID

        def ask() -> dict[str, dict[str, Any]]:
            # Plain dicts, as the client is set up without document models.
            found: Any = self._thermo.search(
                chemsys=systems, thermo_types=[THERMO_TYPE], fields=fields, chunk_size=PAGE
            )
            # One material has several spellings, such as mp-149 and mp-aaaaaaft.
            by_id = {_plain(AlphaID(document["material_id"])): document for document in found}
            query = {"chemsys": ",".join(systems)} if systems else {}
            total = self._thermo.count(query | {"thermo_types": THERMO_TYPE, "_limit": 1})
            if len(by_id) != total:
                raise ValueError(f"it sent {len(by_id)} of {total} crystals")
            return by_id

        return self._patiently(ask)

    def _patiently(self, ask: Callable[[], T]) -> T:
        """The client repeats a request after 429, 502 and 504, but not after a broken answer."""
        from mp_api.client import MPRestError

        for attempt in itertools.count(1):
            try:
                with warnings.catch_warnings(action="ignore"):
                    return ask()
            except (MPRestError, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
                text = " ".join(str(error).replace(self._key, "[key]").split())
            if "status code 401" in text or "status code 403" in text:
                raise ServiceError("the Materials Project refused the key. Check MP_API_KEY")
            text = text if len(text) < 300 else f"{text[:140]} … {text[-140:]}"
            if attempt == ATTEMPTS:
                break
            log.info("The Materials Project gave no complete answer; asking again")
            time.sleep(PAUSE * attempt**2)
        raise ServiceError(f"no complete answer came from {self._endpoint}, and nothing was stored: {text}")


def _plain(identity: Any) -> str:
    """The id as the website shows it: a number for the older materials, letters for the newer."""
    return str(type(identity)(int(identity), prefix=str(identity).partition("-")[0]).string)
