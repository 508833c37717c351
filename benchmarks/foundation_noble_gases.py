"""Why the foundation potential puts elpasolites with a noble gas below the paper's labels.

For a few of them, at the potential's own minimum: the energy of putting the noble gas into its sites, and the
pressure, from the potential and from Quantum ESPRESSO. No energy of a solid element is needed for that.
"""

import pandas as pd
from ase import Atoms
from ase.units import GPa
from public_data import DATA

from hullward.crystals import get_prototype
from hullward.crystals.prototypes.first_geometry import first_geometry
from hullward.engines import make_engine

# One for each kind of site that argon can take, all of light elements.
CRYSTALS = [
    ("P", "Ar", "Al", "Mg"),
    ("P", "Al", "Ar", "Br"),
    ("S", "Al", "Br", "Ar"),
    ("Br", "Ar", "Mg", "S"),
]


def main() -> None:
    labels = pd.read_csv(DATA / "elpasolites/sites-I-VIII.csv").set_index([*"ABCD"]).e_form
    zeros = pd.read_csv(DATA / "foundation/mp-elements-2023.csv", index_col=0).energy_per_atom
    symbols = {symbol for sites in CRYSTALS for symbol in sites}
    engines = {
        "potential": make_engine("foundation", symbols),
        "DFT": make_engine("qe", symbols, "screening"),
    }
    free = {
        name: engine.run(Atoms("Ar", cell=[7.0] * 3, pbc=True)).energy for name, engine in engines.items()
    }
    print("In eV/atom of the crystal, and GPa")
    for sites in CRYSTALS:
        relaxed = engines["potential"].run(first_geometry(get_prototype("elpasolite"), sites), "full")
        atoms, gas = relaxed.atoms, relaxed.atoms.symbols == "Ar"
        miss = (relaxed.energy - zeros[atoms.get_chemical_symbols()].sum()) / len(atoms) - labels[sites]
        line = f"{'-'.join(sites):12} potential less label {miss:+.3f}"
        for name, engine in engines.items():
            full, empty = engine.run(atoms), engine.run(atoms[~gas])
            insertion = (full.energy - empty.energy - gas.sum() * free[name]) / len(atoms)
            line += f" | {name}: insertion {insertion:+.3f}, pressure {-full.stress[:3].mean() / GPa:+.1f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
