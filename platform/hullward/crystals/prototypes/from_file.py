"""A prototype from the structure file of one of its members."""

import hashlib
import json
import math
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pymatgen.core import Structure
from pymatgen.core.structure_matcher import StructureMatcher

from hullward.crystals.checks import MAX_POSITION
from hullward.crystals.cif import cif_structures
from hullward.crystals.formulas import write_formula
from hullward.crystals.prototypes.permutations import like_counted, permutation_group
from hullward.errors import InputError
from hullward.progress import log
from hullward.unpacking import read_text

MAX_SITES = 5
MAX_BYTES = 10**6
MAX_ATOMS = 500

# Loose enough to see through a free parameter that two equivalent sites trade between them
# (x against ½ − x in elpasolite), too tight to map one coordination onto another.
_MATCHER = StructureMatcher(ltol=0.1, stol=0.25, angle_tol=3, primitive_cell=False)


def prototype_fields(path: Path, known: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The fields of the file's `Prototype`: one of those `known`, if it is a member of that.

    Each element becomes a site: the rarest first, and among equals the least electronegative.
    """
    structure = _read(path)
    symbols = [site.specie.symbol for site in structure.get_sorted_structure()]
    amounts = Counter(symbols)
    if len(amounts) > MAX_SITES:
        raise InputError(f"{path} has {len(amounts)} elements; a prototype has at most {MAX_SITES} sites")
    elements = sorted(amounts, key=amounts.__getitem__)
    counts = tuple(amounts[symbol] // math.gcd(*amounts.values()) for symbol in elements)
    log.info("Sites of %s: %s", path.name, ", ".join(map("{} = {}".format, "ABCDE", elements)))

    cell = structure.get_primitive_structure()
    site_of_atom = [elements.index(site.specie.symbol) for site in cell]

    def filled(permutation: tuple[int, ...]) -> Structure:
        return Structure(cell.lattice, [elements[permutation[i]] for i in site_of_atom], cell.frac_coords)

    swaps = [p for p in like_counted(counts)[1:] if _MATCHER.fit(cell, filled(p))]
    symmetry = permutation_group(swaps, len(counts))
    for named in known:
        if (named["counts"], named["symmetry"]) == (counts, symmetry):
            species = [elements[i] for i in named["site_of_atom"]]
            member = Structure(np.array(named["cell"]), species, named["positions"])
            if (
                _MATCHER.fit(cell, member)
                and cell.get_space_group_info()[1] == member.get_space_group_info()[1]
            ):
                return named

    geometry = {
        "cell": cell.lattice.matrix.round(8).tolist(),
        "positions": cell.frac_coords.round(8).tolist(),
        "site_of_atom": site_of_atom,
    }
    # Labels are stored under the prototype's name, so two different files must never share one.
    digest = hashlib.sha256(json.dumps(geometry).encode()).hexdigest()[:8]
    formula = write_formula(zip(elements, counts, strict=True))
    return {"name": f"{formula}-{digest}", "counts": counts, "symmetry": symmetry, **geometry}


def _read(path: Path) -> Structure:
    text = read_text(path, MAX_BYTES)
    try:
        if ".cif" in path.name.lower():
            found = list(cif_structures(text))
        # pymatgen would list that many atoms before it looks for them.
        elif any(word.isdecimal() and word[6:] for line in text.split("\n")[5:7] for word in line.split()):
            raise ValueError(f"it counts millions of atoms, and a prototype has at most {MAX_ATOMS}")
        else:
            with warnings.catch_warnings(action="ignore"):
                found = [Structure.from_file(path)]
    except Exception as error:  # Each of pymatgen's parsers fails in its own way.
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{path} is not a structure file that can be used (CIF, POSCAR, …): {cause}"
        ) from None
    if len(found) != 1:
        raise InputError(f"{path} is not a structure file with one structure: it holds {len(found)}")
    [structure] = found
    if not structure.is_ordered:
        raise InputError(f"{path} has partial occupancies; a prototype needs one element on each position")
    if not np.abs(structure.cart_coords).max() <= MAX_POSITION or not 1e-3 < structure.volume < 1e9:
        raise InputError(f"{path} has a position or a cell that is not a finite length in Å")
    if len(structure) > MAX_ATOMS:
        raise InputError(f"{path} has {len(structure)} atoms; a prototype has at most {MAX_ATOMS}")
    # Fe²⁺ would match no filling of the sites, as those are made of elements.
    return structure.remove_oxidation_states()
