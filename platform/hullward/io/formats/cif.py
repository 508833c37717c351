"""CIF, with the moments of a magnetic one."""

from collections.abc import Iterator
from pathlib import Path

from ase import Atoms
from pymatgen.electronic_structure.core import Magmom

from hullward.crystals.checks import PARTIAL
from hullward.crystals.cif import cif_structures
from hullward.errors import InputError
from hullward.io.reading import MAX_STRUCTURE_BYTES, Reading
from hullward.unpacking import read_text


def read(path: Path, reading: Reading) -> Iterator[Atoms]:
    """The cell of each data block as the file gives it, filled by its space group."""
    for structure in cif_structures(read_text(path, MAX_STRUCTURE_BYTES)):
        if not structure.is_ordered:
            site = next(site for site in structure if not site.is_ordered)
            raise InputError(f"{path}, site {site.species_string}: {PARTIAL}")
        symbols = [site.specie.symbol for site in structure]
        atoms = Atoms(
            symbols, cell=structure.lattice.matrix, scaled_positions=structure.frac_coords, pbc=True
        )
        if moments := structure.site_properties.get("magmom"):
            if not Magmom.are_collinear(moments):
                raise InputError(f"{path}: non-collinear magnetic moments are not supported")
            atoms.set_initial_magnetic_moments(
                [m[2] for m in Magmom.get_consistent_set_and_saxis(moments)[0]]
            )
        yield atoms
