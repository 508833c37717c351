"""Engines give energies, forces and stresses, and relax structures, through one interface."""

import dataclasses
import difflib
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any

from hullward.engines.base import RELAXATION_LIMITS, RELAXATIONS, CalculationError, Engine, Result, Task
from hullward.errors import InputError

__all__ = ["RELAXATIONS", "CalculationError", "Engine", "Result", "Task", "load_engine", "make_engine"]

# By name, because some take seconds to import.
ENGINES = {
    "qe": "hullward.engines.espresso.engine:Espresso",
    "vasp": "hullward.engines.vasp.engine:Vasp",
    "lammps": "hullward.engines.lammps.engine:Lammps",
    "ase": "hullward.engines.calculators:Calculator",
    "forcefield": "hullward.engines.calculators:ForceField",
}


def make_engine(name: str, elements: Iterable[str], preset: str = "accurate", /, **options: Any) -> Engine:
    """An engine whose one method serves all the `elements`, checked and ready to run."""
    if name not in ENGINES:
        raise InputError(f"there is no engine {name!r}; choose from {', '.join(ENGINES)}")
    kind: type[Engine] = pkgutil.resolve_name(ENGINES[name])
    presets = [*RELAXATION_LIMITS, *kind.extra_presets]
    if preset not in presets:
        raise InputError(f"{name} has no preset {preset!r}; choose from {', '.join(presets)}")
    known = [field.name for field in dataclasses.fields(kind)]
    for option in options.keys() - set(known):
        nearest = difflib.get_close_matches(option, known, n=1, cutoff=0)[0]
        raise InputError(f"{name} has no option {option!r}; the nearest is {nearest!r}")
    symbols = sorted(set(elements))
    engine = kind.for_elements(symbols, preset, **options)
    engine.check(symbols)
    return engine


def load_engine(spec: Mapping[str, Any]) -> Engine:
    """The engine whose `spec` this is."""
    options = dict(spec)
    return pkgutil.resolve_name(ENGINES[options.pop("engine")])(**options)
