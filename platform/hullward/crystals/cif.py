"""A CIF's sites and space group, expanded to a crystal. What pymatgen would only warn of is refused."""

import re
import warnings
from collections.abc import Iterator

import numpy as np
from pymatgen.core import Composition, Structure, SymmOp
from pymatgen.io.cif import CifBlock, CifParser, str2float

from hullward.errors import InputError

# The time to expand a CIF grows as the square of these.
MAX_LISTED = 10_000  # sites
MAX_IMAGES = 200_000  # sites × symmetry operations

_SAME_SITE = 0.05  # Å; enough for special positions that were rounded to three decimals
_STATES_GROUP = re.compile(r"^\s*_(symmetry|space_group)\S*(name|number|xyz)\S*\s+[^?\s]", re.I | re.M)
_LISTS_OPERATIONS = re.compile(r"^\s*_(symmetry|space_group)\S*xyz", re.I | re.M)
_MISMATCHES = ("Missing elements", "Incorrect stoichiometry")
# From fractional coordinates on hexagonal axes to those on rhombohedral ones, in the obverse setting.
_TO_RHOMBOHEDRAL = SymmOp.from_rotation_and_translation([[1, 0, 1], [-1, 1, 1], [0, -1, 1]])


class _Parser(CifParser):
    """pymatgen's parser, with operations and tolerances that fit the block's own cell and sites."""

    def get_symops(self, data: CifBlock) -> list[SymmOp]:
        operations, lattice = super().get_symops(data), self.get_lattice(data)
        listed = len(data["_atom_site_label"])
        if listed > MAX_LISTED or listed * len(operations) > MAX_IMAGES:
            raise InputError(
                f"it lists {listed:,} sites and {len(operations):,} symmetry operations. The limits are "
                f"{MAX_LISTED:,} sites, and {MAX_IMAGES:,} for their product: save it as extended XYZ"
            )
        if lattice is None:
            return operations
        self._site_tolerance = min(5e-3, _SAME_SITE / max(lattice.abc))
        # Whole atoms may be listed again where the symmetry puts them anyway.
        if all(share in "?." or str2float(share) == 1 for share in data.data.get("_atom_site_occupancy", [])):
            self._occupancy_tolerance = len(operations)
        if _fit(operations, lattice.metric_tensor):
            return operations
        # The name of a rhombohedral group does not say on which axes it is.
        turned = [_TO_RHOMBOHEDRAL * operation * _TO_RHOMBOHEDRAL.inverse for operation in operations]
        centred = sum(np.allclose(operation.rotation_matrix, np.eye(3)) for operation in operations) == 3
        if centred and _fit(turned, lattice.metric_tensor):
            return turned
        raise InputError("its space group does not fit its cell. Save it with its own symmetry operations")


def _fit(operations: list[SymmOp], metric: np.ndarray) -> bool:
    """Whether the operations keep the cell's lengths and angles, to a few percent."""
    rotations = np.array([operation.rotation_matrix for operation in operations])
    change = rotations.transpose(0, 2, 1) @ metric @ rotations - metric
    return bool((np.abs(change) < 0.05 * np.sqrt(np.outer(metric.diagonal(), metric.diagonal()))).all())


def cif_structures(text: str) -> Iterator[Structure]:
    """The structure of each data block that has atoms. Raises a `ValueError` for one that is in doubt."""
    # One at a time: of several blocks with one name, pymatgen keeps only the last.
    for block in re.split(r"(?m)^[ \t]*data_", text)[1:]:
        name = block.partition("\n")[0].strip()
        if "_atom_site_" not in block or "powder_pattern" in name:
            continue
        with warnings.catch_warnings(record=True, action="always") as notes:
            parser = _Parser.from_str(f"data_{block}", check_cif=False)
            [structure] = parser.parse_structures(primitive=False, on_error="raise")
            mismatch = structure.is_ordered and (parser.check(structure) or "").startswith(_MISMATCHES)
        if _STATES_GROUP.search(block) and any("Defaulting to P1" in str(note.message) for note in notes):
            raise InputError(
                f"the space group of data_{name} is not understood. Save it with its symmetry operations"
            )
        # A group's name leaves its origin open, and the wrong one can keep the ratio of the elements.
        if structure.is_ordered and not _LISTS_OPERATIONS.search(block):
            [stated] = parser.as_dict().values()
            formula, units = (
                stated.get(key, "") for key in ("_chemical_formula_sum", "_cell_formula_units_Z")
            )
            if units.isdecimal() and formula.strip("?. "):
                mismatch |= abs(int(units) * Composition(formula).num_atoms - len(structure)) > 0.5
        if mismatch or "implicit_hydrogens" in structure.site_properties:
            raise InputError(
                f"the sites of data_{name} give {structure.formula.replace(' ', '')}, which is not what it "
                "states. Check its space group's origin, its formula and Z, and that it lists every atom"
            )
        yield structure
