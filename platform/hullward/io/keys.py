"""Finding the labels in a frame of extended XYZ, under the many names that codes give them."""

import re
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.stress import full_3x3_to_voigt_6_stress

from hullward.errors import InputError

_USUAL = {
    quantity: re.compile(f"(ref_|dft_)?({names})", re.IGNORECASE)
    for quantity, names in {
        "energy": "(free_)?energy",
        "forces": "forces?",
        "stress": "stress|virials?",
    }.items()
}


class Keys(NamedTuple):
    """The keys to read in place of the usual ones, or `none` to leave a label out.

    A key with `virial` in it holds −stress × volume.
    """

    energy: str | None = None
    forces: str | None = None
    stress: str | None = None


def attach_labels(atoms: Atoms, keys: Keys, where: str) -> None:
    """Give `atoms` a calculator with exactly the frame's energy, forces and stress, if it has any."""
    held = {**atoms.info, **atoms.arrays, **(atoms.calc.results if atoms.calc else {})}
    labels = {}
    for quantity, chosen in keys._asdict().items():
        if chosen == "none":
            continue
        if chosen and chosen not in held:
            raise InputError(f"{where} has no key {chosen!r}. It has: {', '.join(sorted(held))}")
        names = [chosen] if chosen else _usual_keys(quantity, held, where)
        values = [_value(quantity, name, held[name], atoms, where) for name in names]
        if any(not np.allclose(value, values[0], rtol=1e-7, atol=1e-6) for value in values[1:]):
            raise InputError(f"{where} has differing {' and '.join(names)}. Choose one with --{quantity}-key")
        if values:
            labels[quantity] = values[0]
    if labels and "energy" not in labels:
        raise InputError(f"{where} has {' and '.join(labels)} but no energy. Name its key with --energy-key")
    atoms.calc = SinglePointCalculator(atoms, **labels) if labels else None


def _usual_keys(quantity: str, held: dict[str, Any], where: str) -> list[str]:
    names = [name for name in held if _USUAL[quantity].fullmatch(name)]
    if not names:
        stems = {"energy": "energy", "forces": "force", "stress": "stress|virial"}[quantity]
        if unusual := [
            name for name in held if re.search(stems, name.lower()) and "weight" not in name.lower()
        ]:
            raise InputError(
                f"{where} has no {quantity} under a usual key, but has {', '.join(unusual)}. "
                f"Name the right one with --{quantity}-key, or give it as none"
            )
    # The free energy is the one that the forces are the derivative of.
    superseded = {name.lower().replace("free_", "") for name in names if "free_" in name.lower()}
    return [name for name in names if name.lower() not in superseded]


def _value(quantity: str, name: str, raw: Any, atoms: Atoms, where: str) -> Any:
    """In eV, eV/Å, or as a Voigt stress in eV/Å³."""
    shapes: dict[str, list[Any]] = {
        "energy": [()],
        "forces": [(len(atoms), 3)],
        "stress": [(6,), (9,), (3, 3)],
    }
    value = np.asarray(raw)
    if value.dtype.kind not in "if" or value.shape not in shapes[quantity] or not np.isfinite(value).all():
        raise InputError(f"{where}: {name} is not a finite {quantity} of the right size: {str(raw)[:60]!r}")
    if quantity == "energy":
        return float(value)
    if quantity == "stress" and value.size == 9:
        value = full_3x3_to_voigt_6_stress(value.reshape(3, 3))
    return value / -atoms.get_volume() if "virial" in name.lower() else value.astype(float)
