"""CIF files through pymatgen, refusing what it would only warn of and then misread."""

import re
import warnings
from collections.abc import Iterator

from pymatgen.core import Structure
from pymatgen.io.cif import CifParser

_STATES_GROUP = re.compile(r"^\s*_(symmetry|space_group)\S*(name|number|xyz)\S*\s+[^?\s]", re.I | re.M)
_MISMATCHES = ("Missing elements", "Incorrect stoichiometry")


def cif_structures(text: str) -> Iterator[Structure]:
    """The structure of each data block that has atoms. Raises a `ValueError` for one that is in doubt."""
    # One at a time: of several blocks with one name, pymatgen keeps only the last.
    for block in re.split(r"(?m)^[ \t]*data_", text)[1:]:
        name = block.partition("\n")[0].strip()
        if "_atom_site_" not in block or "powder_pattern" in name:
            continue
        with warnings.catch_warnings(record=True, action="always") as notes:
            parser = CifParser.from_str(f"data_{block}", check_cif=False)
            [structure] = parser.parse_structures(primitive=False, on_error="raise")
            mismatch = structure.is_ordered and (parser.check(structure) or "").startswith(_MISMATCHES)
        if _STATES_GROUP.search(block) and any("Defaulting to P1" in str(note.message) for note in notes):
            raise ValueError(
                f"the space group of data_{name} is not understood. Save it with its symmetry operations"
            )
        if mismatch or "implicit_hydrogens" in structure.site_properties:
            raise ValueError(
                f"the sites of data_{name} give {structure.reduced_formula}, which is not what it states. "
                "Check its space group's origin, its _chemical_formula lines, and that it lists every atom"
            )
        yield structure
