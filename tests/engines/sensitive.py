"""A calculator whose energy depends on everything that a structure can state, and on a file."""

from pathlib import Path

from ase.calculators.lj import LennardJones


class Sensitive(LennardJones):
    def __init__(self, models, depth):
        super().__init__(sigma=2.3, epsilon=depth + float(Path(models[0]).read_text()), rc=5, smooth=True)

    def calculate(self, atoms, *arguments):
        super().calculate(atoms, *arguments)
        by_atom = (atoms.get_initial_charges() + 0.3 * atoms.get_initial_magnetic_moments()) @ atoms.numbers
        shift = by_atom + atoms.info.get("charge", 0) + 0.7 * atoms.info.get("spin", 1)
        self.results["energy"] = self.results["free_energy"] = self.results["energy"] + shift
