"""Which elements a screen tries on each site, and what a reference says about that space."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from hullward.crystals.formulas import NOBLE_GASES, by_atomic_number, parse_elements, parse_formula
from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import Prototype, like_counted
from hullward.errors import InputError
from hullward.progress import log
from hullward.thermo.hull import Hull

RADIOACTIVE = frozenset(parse_elements("Tc Pm Po At Rn Fr Ra Ac Th Pa U Np Pu"))
_EVIDENT = 20  # labels that all hold one element on a site show that the site is meant to be fixed


def usual_elements(covered: Iterable[str]) -> list[str]:
    """Those of these elements that a screen takes unless it is asked for others."""
    return by_atomic_number(set(covered) - NOBLE_GASES - RADIOACTIVE)


def fixed_sites(prototype: Prototype, fillings: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    """The sites on which all these crystals have one element, such as the anion of a table of oxides."""
    if len(fillings) < _EVIDENT:
        return {}
    held = [set(column) for column in zip(*fillings, strict=True)]
    orbits = [set().union(*(held[p[site]] for p in prototype.symmetry)) for site in range(len(held))]
    return {site: list(found) for site, found in zip(prototype.sites, orbits, strict=True) if len(found) == 1}


def search_space(
    prototype: Prototype,
    elements: Collection[str],
    sites: Mapping[str, Sequence[str]],
    without: Sequence[str] = (),
    repeats: bool = False,
) -> list[list[str]]:
    """One list per site: its own if `sites` has one, else `elements`; in both cases less `without`."""
    own = {site.strip().upper(): parse_elements(symbols) for site, symbols in sites.items()}
    if strange := sorted(set(own) - set(prototype.sites)):
        raise InputError(
            f"{prototype.name} has the sites {', '.join(prototype.sites)}, and no {strange[0]!r}"
        )
    banned = set(parse_elements(without))
    axes = [by_atomic_number(set(own.get(site, elements)) - banned) for site in prototype.sites]
    spaces.check_size(axes)
    if not spaces.all_different(axes, repeats).any():
        raise InputError(
            f"these elements cannot fill the {len(axes)} sites of {prototype.name} with different ones"
        )
    return axes


def hull_under(hull: Hull, prototype: Prototype, axes: spaces.Axes, repeats: bool = False) -> np.ndarray:
    """`Hull.energies`; with `repeats`, also under the fillings that have one element on two sites."""
    energies = hull.energies(prototype, axes)
    for joined, places in prototype.joined() if repeats else ():
        members = [
            [axis for axis, p in zip(axes, places, strict=True) if p == s] for s in sorted(set(places))
        ]
        common = [
            [symbol for symbol in first if all(symbol in axis for axis in rest)] for first, *rest in members
        ]
        if all(common):
            where = (spaces.along(common, p, axis.index) for axis, p in zip(axes, places, strict=True))
            energies[tuple(where)] = hull.energies(joined, common)
    return energies


def warn_of_swapped_sites(prototype: Prototype, fillings: Iterable[Sequence[str]], table: str) -> None:
    """A file's sites go by electronegativity. If the table's do not, `validate` builds other crystals."""
    if not (from_file := re.fullmatch(r"(\w+)-[0-9a-f]{8}", prototype.name)):
        return
    member = list(parse_formula(from_file[1]))
    held = Counter(placed for sites in fillings for placed in enumerate(sites))

    def likeness(permutation: tuple[int, ...]) -> int:
        return sum(held[site, member[source]] for site, source in enumerate(permutation))

    best = max(like_counted(prototype.counts), key=likeness)
    if likeness(best) > max(map(likeness, prototype.symmetry)):
        log.warning(
            "the prototype's sites are in the order %s, but %s looks like %s. If so, swap its columns",
            "-".join(member),
            table,
            "-".join(member[source] for source in best),
        )
