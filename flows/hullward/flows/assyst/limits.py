"""The limits on forces and energies, from the engine's dimer curves, and the labels that pass them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ase import Atoms

from hullward.crystals.random.filters import (
    LabelFilter,
    dimer_curves,
    dimer_limits,
    free_atom,
    squeezed_dimers,
)
from hullward.db.assyst import Made, answers, save_made
from hullward.db.structures import structure_id
from hullward.flows.assyst.recipe import Run

_WALL_WEIGHT = 4


@dataclass(frozen=True)
class Probes:
    """The free atoms and dimers that the limits come from. With both limits given, no dimers are needed.

    With `walled` there are squeezed dimers too. A fit to them stays repulsive below its other distances.
    """

    run: Run
    walled: bool = False

    @property
    def curves(self) -> list[list[Atoms]]:
        recipe = self.run.recipe
        given = recipe.max_force is not None and recipe.max_energy is not None
        return [] if given else list(dimer_curves(recipe.radii).values())

    @property
    def made(self) -> list[Made]:
        atoms = [Made(free_atom(symbol), "free atom") for symbol in self.run.recipe.elements]
        return atoms + [Made(dimer, "dimer") for curve in (*self.curves, self._squeezed) for dimer in curve]

    @property
    def _squeezed(self) -> list[Atoms]:
        return squeezed_dimers(self.run.recipe.radii) if self.walled else []

    def wall_labels(self) -> list[str]:
        """The labels of the squeezed dimers that repel, each as often as its weight.

        There are none for plain least squares, which their large forces would rule.
        """
        found = (atoms for dimer in self._squeezed for atoms in self._labelled([dimer]))
        walls = [atoms.info["label"] for atoms in found if atoms.calc.results["forces"][1, 2] > 0]
        return walls * _WALL_WEIGHT if self.run.recipe.robust else []

    def save(self) -> list[str]:
        return save_made(self.run.recipe.id, self.made)

    def limits(self) -> LabelFilter:
        """From the probes that have labels. An element with no free atom has no limit on its energies."""
        recipe = self.run.recipe
        curves = [self._labelled(curve) for curve in self.curves]
        force, energy = dimer_limits(curve for curve in curves if curve)
        free = {symbol: self._labelled([free_atom(symbol)]) for symbol in recipe.elements}
        return LabelFilter(
            force if recipe.max_force is None else recipe.max_force,
            energy if recipe.max_energy is None else recipe.max_energy,
            {symbol: found[0].get_potential_energy() for symbol, found in free.items() if found},
        )

    def failures(self) -> int:
        return sum(not self._labelled([made.atoms]) for made in self.made)

    def _labelled(self, frames: list[Atoms]) -> list[Atoms]:
        """All of them, or none."""
        found = answers(self.run.static(structure_id(atoms)) for atoms in frames)
        done = [answer for answer in found if isinstance(answer, Atoms)]
        return done if len(done) == len(frames) else []


def accepted(
    run: Run, limits: LabelFilter, structures: Iterable[str], rejected: Counter[str]
) -> Iterator[Atoms]:
    """The labelled structures that pass the limits, streamed. The others are counted in `rejected`."""
    for answer in answers(map(run.static, structures)):
        if isinstance(answer, str):
            rejected[answer] += 1
            continue
        results = answer.calc.results
        if fault := limits.fault(answer.get_chemical_symbols(), results["energy"], results["forces"]):
            rejected[fault] += 1
        else:
            yield answer
