"""A moment tensor potential that the search's engine teaches, and that then does the bulk of each relaxation.

It decides no energy that is reported. It only drops starts that end far too high, and brings the others near
their minimum, where the engine takes over.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from ase import Atoms

from hullward import mtp
from hullward.crystals import relaxation
from hullward.screening.search.relaxers import Ceiling, End, Relaxer, in_shares

_LEVEL, _CUTOFF, _STEPS = 12, 5.0, 20
_LESSONS = 300  # minima that it is taught around
_LEAST = 40
_RATTLE = 0.12  # Å
_DOUBT = 2.0  # A start is dropped only if it ends this many errors above its ceiling.


@dataclass(frozen=True)
class Pupil:
    """`error` is the root mean square miss, in eV/atom, on minima that it was not taught."""

    potential: "mtp.Potential"
    error: float

    @classmethod
    def taught(
        cls, relaxer: Relaxer, starts: Sequence[Atoms], ends: Sequence[End | None], rng: np.random.Generator
    ) -> "Pupil | None":
        """From one round of the engine: some starts, and its minima rattled. None if they are too few."""
        pairs = [(start, end) for start, end in zip(starts, ends, strict=True) if end]
        if len(pairs) < _LEAST:
            return None
        order = rng.permutation(len(pairs)).tolist()
        tests, lessons = order[: len(order) // 5], order[len(order) // 5 :][:_LESSONS]
        frames = [pairs[place][0] for place in lessons[::2]]
        for number, place in enumerate(lessons):
            frames.append(atoms := pairs[place][1].atoms.copy())
            atoms.rattle(_RATTLE * (number % 3) / 2, rng=rng)
        training = [atoms for atoms in relaxer.statics(frames) if atoms]
        elements = sorted({symbol for atoms in starts for symbol in atoms.symbols.species()})
        if len(elements) > len({symbol for atoms in training for symbol in atoms.symbols.species()}):
            return None
        # It needs no repulsive core, as the engine takes over wherever atoms come too close.
        # On one thread, so that the rounding is the same on any machine of a kind.
        potential = mtp.fit_mtp(
            training,
            _LEVEL,
            _CUTOFF,
            loss=mtp.Loss(),
            wall=False,
            holdout=0,
            steps=_STEPS,
            grades=None,
            threads=1,
        )
        minima = [pairs[place][1] for place in tests]
        guesses = potential.predict([end.atoms for end in minima], threads=1)
        misses = [
            (guess.energy - end.energy) / len(end.atoms) for guess, end in zip(guesses, minima, strict=True)
        ]
        return cls(potential, float(np.sqrt(np.mean(np.square(misses)))))

    def prepared(self, starts: Sequence[Atoms], ceiling: Ceiling, threads: int) -> list[Atoms | None]:
        """Each start moved towards its minimum, as far as the potential is sure; None if that is too high."""

        def raised(atoms: Atoms) -> float:
            return ceiling(atoms) + _DOUBT * self.error * len(atoms)

        def outcome(start: Atoms, end: relaxation.Relaxation) -> Atoms | None:
            if end.status == "extrapolating" or end.atoms.calc is None:
                return start
            return None if end.atoms.get_potential_energy() > raised(start) else end.atoms.copy()

        evaluate = partial(mtp.evaluate_cells, self.potential, None)
        ends = in_shares(evaluate, starts, threads, fmax=0.03, smax=1e-3, ceiling=raised)
        return list(map(outcome, starts, ends))

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = self.potential.to_arrays() | {"error": np.array(self.error)}
        return {f"pupil_{name}": array for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Pupil | None":
        own = {name.removeprefix("pupil_"): a for name, a in arrays.items() if name.startswith("pupil_")}
        return cls(mtp.Potential.from_arrays(own), float(own["error"])) if own else None
