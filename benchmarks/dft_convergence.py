"""How far the presets of Quantum ESPRESSO are from tighter settings, in meV/atom.

    python benchmarks/dft_convergence.py cutoff|transition|kpoints|metals|accurate

Geometries are held fixed. Every calculation is stored, so a second run computes nothing.
"""

import argparse

from ase import Atoms
from ase.build import bulk

from hullward.crystals import get_prototype
from hullward.crystals.prototypes.first_geometry import elpasolite
from hullward.db import store
from hullward.engines import make_engine
from hullward.flows.label import label_structures
from hullward.flows.validate.plan import METAL_SPACING
from hullward.schemas import Label


def energies(structures, preset, **options):
    """eV/atom by name, all with one method."""
    elements = {symbol for atoms in structures.values() for symbol in atoms.symbols}
    run = label_structures(structures.values(), make_engine("qe", elements, preset, **options))
    labels = store.stream(Label, run.labels)
    return {name: label["energy"] / label["nsites"] for name, label in zip(structures, labels, strict=True)}


def show(title, loose, tight):
    print(f"{title}:", ", ".join(f"{name} {1000 * (loose[name] - tight[name]):+.1f}" for name in loose))


def formation_errors(metals, compounds):
    """Formation energies at the screening cutoffs, less at SSSP's highest for these elements.

    The error of a cutoff does not depend on the k-points or on the reference's structure, so both are cheap.
    """
    elements = {symbol: bulk(symbol, *lattice) for symbol, lattice in metals.items()}
    for symbol, length in {"N": 1.11, "O": 1.23, "F": 1.42, "S": 1.91, "Cl": 2.0}.items():
        elements[symbol] = Atoms([symbol] * 2, [(0, 0, 0), (0, 0, length)], cell=[5, 5, 6], pbc=True)

    def formation(name, **cutoffs):
        atoms = bulk(name, *compounds[name])
        cells = {name: atoms} | {symbol: elements[symbol] for symbol in atoms.symbols}
        total = energies(cells, "screening", kspacing=1.3, kspacing_pure_metal=1.3, **cutoffs)
        return total[name] - sum(total[symbol] for symbol in atoms.symbols) / 2

    tight = {name: formation(name, ecutwfc=60, ecutrho=480) for name in compounds}
    show("screening less 60/480 Ry", {name: formation(name) for name in compounds}, tight)


def cutoff():
    metals = {"Li": ("bcc", 3.44), "Na": ("bcc", 4.2), "K": ("bcc", 5.28)}
    metals |= {"Mg": ("fcc", 4.52), "Al": ("fcc", 4.04), "Ca": ("fcc", 5.53)}
    salts = {"LiF": 4.07, "NaCl": 5.69, "KF": 5.42, "MgO": 4.25, "CaS": 5.71}
    formation_errors(
        metals, {name: ("rocksalt", a) for name, a in salts.items()} | {"AlN": ("zincblende", 4.4)}
    )


def transition():
    """Transition metals whose own cutoffs are below those that SSSP recommends for the anion."""
    metals = {"Hf": ("bcc", 3.54), "Mo": ("bcc", 3.16), "Sc": ("bcc", 3.68)}
    formation_errors(
        metals, {"HfO": ("rocksalt", 4.57), "MoO": ("rocksalt", 4.45), "ScN": ("rocksalt", 4.52)}
    )


def kpoints():
    """Total energies of metallic elpasolites and of pure metals."""
    geometries = {"FKNa2Mg6": (11.06, 0.209), "NOS2Al6": (8.55, 0.246)}
    prototype = get_prototype("elpasolite")
    crystals = {name: elpasolite(prototype, prototype.assign(name), *ax) for name, ax in geometries.items()}
    show(
        "spacing 0.4 less 0.2", energies(crystals, "screening"), energies(crystals, "screening", kspacing=0.2)
    )
    metals = {symbol: bulk(symbol) for symbol in ("Li", "Mg", "Al")}
    tight = energies(metals, "screening", kspacing_pure_metal=0.08)
    show("pure metals, 0.4 less 0.08", energies(metals, "screening", kspacing_pure_metal=0.4), tight)
    show("pure metals, 0.13 less 0.08", energies(metals, "screening"), tight)


def metals():
    """Metallic compounds as `validate` computes them. Small cells, since the reference grid is dear."""
    cells = {
        "MgAl": ("cesiumchloride", 3.38),
        "LiAl": ("cesiumchloride", 3.09),
        "LiMg": ("cesiumchloride", 3.43),
    }
    cells |= {"AlS": ("rocksalt", 5.07), "AlMg2": ("fluorite", 6.6)}
    crystals = {name: bulk(name, *lattice) for name, lattice in cells.items()}
    soft = {"ecutwfc": 20, "ecutrho": 120}
    tight = energies(crystals, "screening", kspacing=0.1, **soft)
    show("spacing 0.4 less 0.1", energies(crystals, "screening", **soft), tight)
    show("validate less 0.1", energies(crystals, "screening", kspacing_metal=METAL_SPACING, **soft), tight)


def accurate():
    """The energies of bcc and hcp aluminium above fcc, which need more k-points than most."""
    cells = {"fcc Al": bulk("Al"), "bcc Al": bulk("Al", "bcc", 3.24), "hcp Al": bulk("Al", "hcp", 2.86)}

    def above_fcc(preset="accurate", **options):
        total = energies(cells, preset, **options)
        return {name: energy - total["fcc Al"] for name, energy in total.items() if name != "fcc Al"}

    usual = above_fcc()
    show("accurate less 60/480 Ry", usual, above_fcc(ecutwfc=60))
    show("accurate less spacing 0.08", usual, fine := above_fcc(kspacing=0.08))
    show("smearing 0.02 less 0.01 Ry, at 0.08", fine, above_fcc(kspacing=0.08, smearing=0.01))
    show("coarse less accurate", above_fcc("coarse"), usual)


if __name__ == "__main__":
    parts = {
        "cutoff": cutoff,
        "transition": transition,
        "kpoints": kpoints,
        "metals": metals,
        "accurate": accurate,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
