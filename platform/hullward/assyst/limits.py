"""The limits on forces and energies, from the engine's dimer curves, and the labels that pass them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ase import Atoms

from hullward.assyst.recipe import Made, Recipe
from hullward.crystals.random.filters import (
    LabelFilter,
    dimer_curves,
    dimer_limits,
    free_atom,
    squeezed_dimers,
)

_WALL_WEIGHT = 4

Lookup = Callable[[list[Atoms]], list[Atoms]]
"""Gives all the structures with their labels, or none if one has no label."""


@dataclass(frozen=True)
class Probes:
    """The free atoms and dimers that the limits come from. With both limits given, no dimers are needed.

    With `walled` there are squeezed dimers too. A fit to them stays repulsive below its other distances.
    """

    recipe: Recipe
    walled: bool = False

    @property
    def curves(self) -> list[list[Atoms]]:
        recipe = self.recipe
        given = recipe.max_force is not None and recipe.max_energy is not None
        return [] if given else list(dimer_curves(recipe.radii).values())

    @property
    def made(self) -> list[Made]:
        atoms = [Made(free_atom(symbol), "free atom") for symbol in self.recipe.elements]
        return atoms + [Made(dimer, "dimer") for curve in (*self.curves, self._squeezed) for dimer in curve]

    @property
    def _squeezed(self) -> list[Atoms]:
        return squeezed_dimers(self.recipe.radii) if self.walled else []

    def walls(self, labelled: Lookup) -> list[Atoms]:
        """The squeezed dimers that repel, each as often as its weight.

        There are none for plain least squares, which their large forces would rule.
        """
        found = (atoms for dimer in self._squeezed for atoms in labelled([dimer]))
        walls = [atoms for atoms in found if atoms.calc.results["forces"][1, 2] > 0]
        return walls * _WALL_WEIGHT if self.recipe.robust else []

    def limits(self, labelled: Lookup) -> LabelFilter:
        """From the probes that have labels. An element with no free atom has no limit on its energies."""
        recipe = self.recipe
        curves = [labelled(curve) for curve in self.curves]
        force, energy = dimer_limits(curve for curve in curves if curve)
        free = {symbol: labelled([free_atom(symbol)]) for symbol in recipe.elements}
        return LabelFilter(
            force if recipe.max_force is None else recipe.max_force,
            energy if recipe.max_energy is None else recipe.max_energy,
            {symbol: found[0].get_potential_energy() for symbol, found in free.items() if found},
        )


def accepted(limits: LabelFilter, answers: Iterable[Atoms | str], rejected: Counter[str]) -> Iterator[Atoms]:
    """The labelled structures that pass the limits. The others, and failures, are counted by reason."""
    for answer in answers:
        if isinstance(answer, str):
            rejected[answer] += 1
            continue
        results = answer.calc.results
        if fault := limits.fault(answer.get_chemical_symbols(), results["energy"], results["forces"]):
            rejected[fault] += 1
        else:
            yield answer
