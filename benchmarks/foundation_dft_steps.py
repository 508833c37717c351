"""The DFT steps that `validate` saves when it starts from the foundation potential's geometry.

Five crystals of cheap elements, relaxed by Quantum ESPRESSO with the `screening` preset: from the geometry
that a user would have, and from the potential's. An elpasolite starts from its first geometry, and any other
crystal from the compound whose elements were replaced, at the volume that covalent radii suggest.
"""

from ase.build import bulk
from ase.data import covalent_radii
from ase.spacegroup import crystal

from hullward.crystals import get_prototype
from hullward.crystals.prototypes.first_geometry import first_geometry
from hullward.engines import make_engine


def substituted(atoms, **new):
    before = covalent_radii[atoms.numbers].mean()
    atoms.symbols = [new.get(symbol, symbol) for symbol in atoms.symbols]
    atoms.set_cell(atoms.cell.array * covalent_radii[atoms.numbers].mean() / before, scale_atoms=True)
    return atoms


def main():
    layered = crystal(
        "CdI", [(0, 0, 0), (1 / 3, 2 / 3, 0.25)], spacegroup=164, cellpar=[4.24, 4.24, 6.84, 90, 90, 120]
    )
    square = [(0.25, 0.25, 0.2), (0.75, 0.25, 0), (0.25, 0.25, 0.65)]
    starts = [
        substituted(bulk("ZnO", "wurtzite", 3.25, c=5.21, u=0.382), Zn="Al", O="P"),
        substituted(layered, Cd="Mg", I="Br"),
        substituted(bulk("CaF2", "fluorite", 5.46), Ca="Si", F="Mg"),
        substituted(
            crystal("PbFCl", square, spacegroup=129, setting=2, cellpar=[4.11, 4.11, 7.23, 90, 90, 90]),
            Pb="Mg", F="Al", Cl="Si",
        ),
        first_geometry(get_prototype("elpasolite"), ("Al", "P", "Mg", "Br")),
    ]  # fmt: skip
    for start in starts:
        dft, cheap = (make_engine(name, start.symbols, "screening") for name in ("qe", "foundation"))
        direct, helped = dft.run(start, "full"), dft.run(cheap.run(start, "full").atoms, "full")
        lower = (direct.energy - helped.energy) / len(start)
        print(
            f"{start.get_chemical_formula()}: {direct.steps} steps, and {helped.steps} from the potential's "
            f"geometry, which ends {1000 * lower:.1f} meV/atom lower",
            flush=True,
        )


if __name__ == "__main__":
    main()
