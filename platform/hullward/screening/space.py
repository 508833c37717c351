"""Which elements a screen tries on each site."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from hullward.crystals.formulas import by_atomic_number, parse_elements, parse_formula
from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import Prototype, like_counted
from hullward.errors import InputError
from hullward.progress import log


def search_space(
    prototype: Prototype,
    elements: Collection[str],
    sites: Mapping[str, Sequence[str]],
    without: Sequence[str] = (),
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
    if not spaces.all_different(axes).any():
        raise InputError(
            f"these elements cannot fill the {len(axes)} sites of {prototype.name} with different ones"
        )
    return axes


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
