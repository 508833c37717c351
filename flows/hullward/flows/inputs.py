"""The structures that a Maker takes, on their way to its first job.

`make` passes them through `carried`, and the job gets them from `given_structures`.
"""

import base64
import json
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from ase import Atoms
from jobflow import Flow, Job, OutputReference
from monty.json import MSONable
from pydantic import BaseModel

from hullward.crystals.checks import PARTIAL, check_structure
from hullward.crystals.extras import apply_extras
from hullward.db.structures import geometry, load_listed, save_structure_list, to_atoms
from hullward.errors import InputError

# A pymatgen Structure, Atoms, the id of a stored structure or list of them, or another job's output: one
# of those, or a document with `structures` or `structure`, as atomate2 has. Or a list of any of these.
Structures: TypeAlias = Any


@dataclass(frozen=True)
class Carried(MSONable):
    """Checked structures as one compressed text. jobflow searches every argument for references, slowly."""

    text: str

    @classmethod
    def of(cls, structures: Iterable[Any]) -> "Carried":
        rows = [(geometry(atoms), atoms.info.get("name", atoms.info.get("source"))) for atoms in structures]
        return cls(base64.b64encode(zlib.compress(json.dumps(rows, default=str).encode(), 1)).decode())

    def unpack(self) -> Iterator[Atoms]:
        for stated, name in json.loads(zlib.decompress(base64.b64decode(self.text))):
            atoms = to_atoms(stated)
            atoms.info |= {} if name is None else {"name": str(name)}
            yield atoms


def carried(structures: Structures) -> Any:
    """An argument for a job that stands for these structures. They are checked, and nothing is stored."""
    parts: list[Any] = []
    for at_hand, group in groupby(_members(structures), lambda member: isinstance(member, Atoms)):
        members = list(group)
        parts += [Carried.of(members)] if at_hand else members
    return Argument(parts)


@dataclass(frozen=True)
class Argument(MSONable):
    """What `carried` gives: packed structures, ids, and the outputs of other jobs, in order."""

    parts: list[Any]


def given_structures(argument: Structures) -> list[Atoms]:
    """The checked structures that a job was given, in order, each with its `info["name"]` if it has one."""
    found: list[Atoms] = []
    for kind, group in groupby(_members(argument), type):
        members: list[Any] = list(group)
        if issubclass(kind, str):
            found += load_listed(members)
        else:
            found += (atoms for each in members for atoms in each.unpack()) if kind is Carried else members
    return found


def store_carried(flow: Flow | Job) -> None:
    """Move the structures that a flow's jobs carry to the database, so that no firework grows with them."""
    for each in [flow] if isinstance(flow, Job) else (member for member, _ in flow.iterflow()):
        for argument in (*each.function_args, *each.function_kwargs.values()):
            if isinstance(argument, Argument):
                argument.parts[:] = (
                    save_structure_list(list(part.unpack())) if isinstance(part, Carried) else part
                    for part in argument.parts
                )


def _members(given: Structures) -> Iterator[Atoms | str | Carried | OutputReference]:
    for number, member in enumerate(_flattened(given), 1):
        if isinstance(member, str | Carried | OutputReference):
            yield member
            continue
        atoms = member if isinstance(member, Atoms) else _from_pymatgen(member, f"structure {number}")
        check_structure(atoms, atoms.info.get("source", f"structure {number}"))
        yield atoms


def _flattened(given: Structures) -> Iterator[Any]:
    if isinstance(given, Job | Flow):
        given = given.output
    if isinstance(given, Atoms | str | Carried | OutputReference) or hasattr(given, "cart_coords"):
        yield given
    elif isinstance(given, Argument):
        yield from _flattened(given.parts)
    elif (inner := _held(given)) is not None:
        yield from _flattened(inner)
    elif isinstance(given, Iterable) and not isinstance(given, Mapping | bytes | BaseModel):
        for member in given:
            yield from _flattened(member)
    else:
        raise InputError(
            "expected a pymatgen Structure, ASE Atoms, an id, a list of these or a job's output that has "
            f"a structure, not {type(given).__name__}"
        )


def _held(document: Any) -> Any:
    """The structures that another job's output holds, if any."""
    for name in ("structures", "structure"):
        held = document.get(name) if isinstance(document, Mapping) else getattr(document, name, None)
        if held is not None:
            return held
    return None


def _from_pymatgen(structure: Any, where: str) -> Atoms:
    """pymatgen's own adaptor drops the cell's charge and the species' spins, and holds Cartesian axes."""
    if not hasattr(structure, "lattice"):
        raise InputError(f"{where} is a molecule with no cell. Put it in a box, as with get_boxed_structure")
    if not structure.is_ordered:
        raise InputError(f"{where}: {PARTIAL}")
    lattice, sites = structure.lattice, structure.site_properties
    atoms = Atoms(structure.atomic_numbers, structure.cart_coords, cell=lattice.matrix, pbc=lattice.pbc)
    moments = sites.get("magmom") or [getattr(species, "spin", None) for species in structure.species]
    if any(moment is not None for moment in moments):
        given = [0.0 if moment is None else moment for moment in moments]
        atoms.set_initial_magnetic_moments(
            [m if isinstance(m, list | np.ndarray) else float(m) for m in given]
        )
    atoms.info = {
        key: value for key, value in structure.properties.items() if key in ("name", "charge", "spin")
    }
    stated = {"charges": [each or 0 for each in sites["charge"]]} if "charge" in sites else {}
    # Unless a charge was set, pymatgen gives the sum of the oxidation states, which are only bookkeeping.
    with warnings.catch_warnings(action="ignore"):
        charge = structure.charge
    if abs(charge - sum(getattr(s, "oxi_state", 0) or 0 for s in structure.species)) > 1e-6:
        stated["charge"] = charge
    if "selective_dynamics" in sites:
        stated["fixed"] = np.logical_not(sites["selective_dynamics"]).tolist()
    apply_extras(atoms, stated)
    return atoms
