"""The phases of a CALPHAD database, with Gibbs energies from pycalphad's models."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hullward.errors import InputError, ProgramError
from hullward.thermo.diagram.phases import GRID, Curve
from hullward.thermo.diagram.tangents import lower_hull
from hullward.thermo.diagram.tdb_export import JOULES

MAX_BYTES = 20 * 10**6
_FIRST_POINTS, _KEPT = 3000, 300
_NUDGES = (0.1, 0.03, 0.01, 0.003)  # of the square roots of site fractions
_TINY = 1e-15
_TYPESET = str.maketrans("−–\u00a0", "-- ")  # as in text that is copied from a paper
_COMMAND = re.compile(r"\s*(PAR\w*\s+\w+\(|(FUN|PHASE|CONST|TYPE|ELEM|SPEC)\w*\s.*!)", re.IGNORECASE)


def read_tdb(path: Path, elements: Sequence[str]) -> list["CalphadPhase"]:
    """Every phase that the two elements can form, at 1 atm."""
    try:
        from pycalphad import Database, Model
        from pycalphad.core.utils import filter_phases, unpack_species
    except ImportError:
        raise ProgramError(
            "a TDB file needs pycalphad: in hullward's checkout, run pip install '.[calphad]'"
        ) from None
    text, symbols = _text(path), [symbol.upper() for symbol in elements]
    try:
        with warnings.catch_warnings(action="ignore"):
            database = Database.from_string(text, fmt="tdb")
            if lacking := [symbol for symbol in elements if symbol.upper() not in database.elements]:
                raise InputError(f"{path} does not hold {' or '.join(lacking)}")
            components = [*symbols, *({"VA"} & database.elements)]
            names = filter_phases(database, unpack_species(database, components))
            return [
                CalphadPhase(Model(database, components, n), database.phases[n], symbols[1]) for n in names
            ]
    except InputError:
        raise
    except Exception as error:  # The parser and the models raise all kinds.
        raise InputError(
            f"{path} cannot be read as a TDB file: {' '.join(str(error).split())[:300]}"
        ) from None


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
    text = path.read_text("utf-8-sig", "replace").translate(_TYPESET)
    # pycalphad takes whatever follows a command on its line for a comment.
    for number, line in enumerate(text.split("\n"), 1):
        command, _, rest = line.partition("$")[0].partition("!")
        if command.strip() and _COMMAND.match(rest):
            raise InputError(
                f"{path}, line {number}: a second command follows the '!'. "
                "Put it on a line of its own, or after a $ to leave it out"
            )
    return text


class CalphadPhase:
    """A phase with any number of sublattices. Its site fractions are optimised at each temperature."""

    def __init__(self, model: Any, record: Any, second: str) -> None:
        from pycalphad import variables
        from symengine import Lambdify

        self.name: str = model.phase_name
        self.liquid = bool(record.model_hints.get("liquid")) or self.name.startswith("LIQ")
        fractions = model.site_fractions
        if any(y.species.charge for y in fractions) or "mqmqa" in record.model_hints:
            raise InputError(f"the phase {self.name} has charged species or pairs, which are not supported")
        energy = model.GM.subs({variables.P: 101325}) / JOULES
        if unknown := energy.free_symbols - {variables.T, *fractions}:
            raise InputError(f"the phase {self.name} uses {min(map(str, unknown))}, which is not defined")
        self._evaluate = Lambdify(
            [variables.T, *fractions], [model.moles(second), energy], backend="llvm", opt_level=1
        )
        sublattices = np.array([y.sublattice_index for y in fractions])
        self._together = (sublattices[:, None] == sublattices).astype(float)
        self._mixed = np.flatnonzero(self._together.sum(axis=0) > 1)

    def curve(self, kelvin: float) -> Curve:
        if len(self._mixed) <= 2:
            y = np.ones((len(GRID) if len(self._mixed) else 1, len(self._together)))
            if len(self._mixed):
                y[:, self._mixed] = np.column_stack([GRID, 1 - GRID])
            return self._points(y, kelvin)[1:]
        # The same draws at every temperature, so that the curve moves smoothly.
        rng = np.random.default_rng(0)
        y = rng.random((_FIRST_POINTS, len(self._together))) ** rng.choice(
            [1, 3, 10, 1000], (_FIRST_POINTS, 1)
        )
        for nudge in _NUDGES:
            best = self._lowest(y, kelvin)
            # Points between neighbours of the hull fill it in, and points around them lower it.
            along = np.linspace(0, len(best) - 1, 2 * len(best) - 1)
            spread = np.interp(np.linspace(0, 1, _KEPT), self._points(best, kelvin)[1], np.arange(len(best)))
            filled = np.column_stack(
                [np.interp(np.append(along, spread), np.arange(len(best)), c) for c in best.T]
            )
            roots = np.sqrt(filled[rng.integers(len(filled), size=_FIRST_POINTS)])
            y = np.vstack([filled, (roots + nudge * rng.standard_normal(roots.shape)) ** 2])
        return self._points(self._lowest(y, kelvin), kelvin)[1:]

    def _lowest(self, y: np.ndarray, kelvin: float) -> np.ndarray:
        y, x, energies = self._points(y, kelvin)
        return y[lower_hull(x, energies)]

    def _points(self, y: np.ndarray, kelvin: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The site fractions made to add up, with their x and G. Those with no atom at all are dropped."""
        y = np.maximum(y, 1e-300)
        y = np.maximum(y / (y @ self._together), _TINY)
        x, energies = self._evaluate(np.column_stack([np.full(len(y), kelvin), y])).reshape(-1, 2).T
        real = np.isfinite(x) & np.isfinite(energies)
        return y[real], x[real].clip(0, 1), energies[real]
