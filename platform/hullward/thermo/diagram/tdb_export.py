"""Fitted phases as a TDB file, the format of CALPHAD databases."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from ase import units
from ase.data import atomic_masses, atomic_numbers

from hullward.thermo.diagram.fitting import Fitted
from hullward.thermo.diagram.phases import LinePhase, Piecewise, Smooth, Solution

JOULES = units.mol / units.J  # J/mol per eV/atom
_TERMS = ("", "*T", "*T*LN(T)", "*T**2")


def tdb_name(name: str) -> str:
    """The name as the format allows it."""
    plain = re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")
    return (plain if plain[:1].isalpha() else f"P_{plain}")[:21]


def tdb_text(elements: Sequence[str], phases: Sequence[Fitted], low: float, high: float, comment: str) -> str:
    """Energies are in J per mole of atoms, from the potential's own zero."""
    symbols = [symbol.upper() for symbol in elements]
    header = f"{comment} Energies count from the potential's zero, not from the elements at 298 K."
    lines = [f"$ {line}" for line in textwrap.wrap(re.sub(r"[^ -~]|!", " ", header), 76)]
    commands = ["ELEMENT /- ELECTRON_GAS 0 0 0", "ELEMENT VA VACUUM 0 0 0"]
    commands += [f"ELEMENT {s.upper()} BLANK {atomic_masses[atomic_numbers[s]]:.4f} 0 0" for s in elements]
    commands += ["TYPE_DEFINITION % SEQ *", "DEFINE_SYSTEM_DEFAULT ELEMENT 2"]
    used: list[str] = []
    for phase in phases:
        name = tdb_name(phase.name)
        used.append(name if name not in used else f"{name}_{len(used)}")
        commands += _phase(used[-1], phase, symbols, low, high)
    # The format ends a line at 78 characters.
    wrap = textwrap.TextWrapper(76, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    return "\n".join([*lines, *(wrap.fill(f"{command} !") for command in commands), ""])


def _phase(name: str, phase: Fitted, symbols: list[str], low: float, high: float) -> Iterator[str]:
    breaks, pieces = (phase.breaks, phase.pieces) if isinstance(phase, Piecewise) else ([], [phase])
    limits = np.clip([low, *breaks, high], low, high)
    models = [_model(piece, symbols) for piece in pieces]
    sites, title = models[0][0], name + ":L" * phase.liquid
    yield f"PHASE {title} % {len(sites)} {' '.join(f'{share:.12f}' for share, _ in sites)}"
    yield f"CONSTITUENT {title} : {' : '.join(held for _, held in sites)} :"
    for constituents, order in models[0][1]:
        ranges: list[tuple[str, str]] = []
        for (_, parameters), (start, end) in zip(models, pairwise(f"{t:g}" for t in limits), strict=True):
            coefficients = zip(parameters[constituents, order], _TERMS, strict=True)
            terms = " ".join(f"{JOULES * c:+.12E}{term}" for c, term in coefficients if c) or "0"
            if ranges and ranges[-1][0] == terms:
                ranges[-1] = terms, end
            elif start != end:
                ranges.append((terms, end))
        function = " Y ".join(f"{terms}; {end}" for terms, end in ranges)
        yield f"PARAMETER G({name},{constituents};{order}) {low:g} {function} N"


def _model(
    phase: Smooth, symbols: list[str]
) -> tuple[list[tuple[float, str]], dict[tuple[str, int], np.ndarray]]:
    """Each sublattice's share and elements, and the coefficients by constituents and order."""
    both = ",".join(sorted(symbols))
    if isinstance(phase, LinePhase):
        sites = [(share, s) for share, s in zip((1 - phase.x, phase.x), symbols, strict=True) if share]
        return sites, {(":".join(symbol for _, symbol in sites), 0): phase.gibbs}
    if isinstance(phase, Solution):
        parameters = {(symbol, 0): end for symbol, end in zip(symbols, phase.ends, strict=True)}
        # Odd terms count the elements in alphabetical order.
        sign = 1 if symbols == sorted(symbols) else -1
        parameters |= {(both, k): sign**k * row for k, row in enumerate(phase.interactions)}
        return [(1.0, both)], parameters
    parameters = {}
    for index, (share, host, cost, crowding) in enumerate(phase.sublattices):
        held = {s: phase.gibbs + (element != host) * (cost + crowding) for element, s in enumerate(symbols)}
        held |= {both: -crowding} if crowding.any() else {}
        # With * for "any element", n sublattices need 2n parameters instead of 2^n end members.
        for own, gibbs in held.items():
            constituents = (own if other == index else "*" for other in range(len(phase.sublattices)))
            parameters[":".join(constituents), 0] = share * gibbs
    return [(sublattice.share, both) for sublattice in phase.sublattices], parameters
