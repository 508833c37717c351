"""The rounds of a search: propose starts where they are likely to pay, relax them, and count the ends."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from hullward.crystals.random.filters import hard_radii
from hullward.crystals.random.generation import usual_volume
from hullward.screening.search import distortions
from hullward.screening.search.forms import (
    DISTORTION,
    EXCHANGE,
    PROTOTYPE,
    RANDOM,
    SAME_ENERGY,
    SOURCES,
    Counts,
    Form,
    Forms,
    counts_of,
    reduced,
)
from hullward.screening.search.library import Frame, fillings, library
from hullward.screening.search.pupil import Pupil
from hullward.screening.search.relaxers import End, Relaxer
from hullward.screening.search.starts import measured_radii, random_start, resized
from hullward.screening.search.target import Target
from hullward.thermo.entries import Entry, formation_entries
from hullward.thermo.hull import Hull

WINDOW = 0.1
"""In eV/atom: forms further above the lowest, or above the hull, are not pursued."""

_SHARES = {RANDOM: 0.5, PROTOTYPE: 0.25, DISTORTION: 0.17, EXCHANGE: 0.08}
_ON_LATTICE = 0.35  # of the random starts of a system
_KEPT_FORMS = 50, 6  # for a formula, and for each composition of a system
_FOUND_AGAIN = 4
_FAR = 0.03  # eV/atom: a composition this far above the hull gets 1/e of the effort


class Start(NamedTuple):
    atoms: Atoms
    source: str


class Search:
    """The state of one search. A round depends on the seed and on the rounds before it, and on nothing else.

    Args:
        sources: Those of `SOURCES` that may give starts.
        known: Structures to put other elements on, beside the library's.
        hints: Compositions of a system that deserve an early look, such as the reference's.
        teach: Whether the first round teaches a `Pupil`, which then prepares every start.
    """

    pupil: Pupil | None

    def __init__(
        self,
        target: Target,
        seed: int = 0,
        sources: Sequence[str] = SOURCES,
        known: Iterable[Frame] = (),
        hints: Iterable[Counts] = (),
        teach: bool = False,
    ) -> None:
        self.teach, self.pupil = teach, None
        self.target, self.seed, self.sources, self.known = target, seed, sources, list(known)
        self.numbers = np.array([atomic_numbers[symbol] for symbol in target.elements])
        self.forms, self.rounds, self.relaxed = Forms(self.numbers), 0, 0
        self._cells: dict[Counts, list[Counts]] = defaultdict(list)
        for counts in target.cells():
            self._cells[reduced(counts)].append(counts)
        self._compositions = sorted(self._cells)
        self._places = {composition: place for place, composition in enumerate(self._compositions)}
        self._priors = _priors(
            np.array(self._compositions), [self._places[c] for c in hints if c in self._places]
        )
        # For each composition: the starts so far, and how many of them were prototypes.
        self._tried = np.zeros((len(self._compositions), 2), int)
        self._prototypes = cache(self._list_prototypes)
        self._renew()

    @property
    def round_size(self) -> int:
        return 200 if self.target.composition else 1000

    @property
    def usual_budget(self) -> int:
        return 4000 if self.target.composition else 15_000 * (len(self.numbers) - 1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        counts = {"tried": self._tried, "done": np.array([self.rounds, self.relaxed])}
        return self.forms.to_arrays() | counts | (self.pupil.to_arrays() if self.pupil else {})

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Goes on from the state that `to_arrays` gave."""
        self.forms, self._tried = Forms(self.numbers), arrays["tried"].copy()
        self.forms.restore(arrays)
        self.pupil = Pupil.from_arrays(arrays)
        self.rounds, self.relaxed = arrays["done"].tolist()
        self._renew()

    def run_round(self, relaxer: Relaxer, size: int | None = None) -> None:
        """Relaxes `size` starts, or a whole round of them."""
        rng = np.random.default_rng([self.seed, self.rounds])
        starts = self._soft_starts(relaxer)
        weights = self._weights()
        chosen = rng.choice(len(weights), size or self.round_size, p=weights / weights.sum())
        starts += filter(
            None, (self._start(self._compositions[place], rng) for place in chosen[len(starts) :])
        )
        del starts[len(chosen) :]
        ends = self._relax([start.atoms for start in starts], relaxer, rng)
        for start, end in zip(starts, ends, strict=True):
            self.relaxed += 1
            if end and end.energy <= self._ceiling(end.atoms):
                self.forms.add(end.atoms, end.energy / len(end.atoms), start.source, self.relaxed)
        self.rounds, self.relaxed = self.rounds + 1, self.relaxed + len(chosen) - len(starts)
        self._renew()
        ceilings = {composition: self.floor(composition) + WINDOW for composition in self.forms}
        self.forms.trim(ceilings, _KEPT_FORMS[self.target.composition is None])

    def _relax(self, starts: list[Atoms], relaxer: Relaxer, rng: np.random.Generator) -> list[End | None]:
        if self.pupil is None:
            ends = relaxer.relax(starts, self._ceiling)
            if self.teach and self.rounds == 0 and len(starts) > self.round_size / 2:
                self.pupil = Pupil.taught(relaxer, starts, ends, rng)
            return ends
        prepared = self.pupil.prepared(starts, self._ceiling, relaxer.threads)
        finished = iter(relaxer.relax([atoms for atoms in prepared if atoms], self._ceiling))
        return [next(finished) if atoms else None for atoms in prepared]

    def lowest(self) -> list[Form]:
        """The lowest form of a formula, or the forms on a system's own hull."""
        return [forms[0] for c, forms in self.forms.items() if forms[0].energy <= self.floor(c) + 1e-9]

    def settled(self) -> bool:
        """Whether the lowest forms keep being found again, and none is from the latter half of the search."""
        if self.relaxed < self.round_size * max(2, self.target.max_atoms // 3) or not self.forms:
            return False
        for form in self.lowest():
            # Forms of all but the same energy stand in for each other.
            peers = [
                f
                for f in self.forms[reduced(self._counts(form.atoms))]
                if f.energy < form.energy + SAME_ENERGY
            ]
            if (
                min(f.first for f in peers) > self.relaxed / 2
                or sum(f.hits.total() for f in peers) < _FOUND_AGAIN
            ):
                return False
        return True

    def _renew(self) -> None:
        """Works out what follows from the forms."""
        self.floor: Callable[[Counts], float] = cache(self._floor)
        self._radii = cache(lambda form: measured_radii(form.atoms))
        lowest = {composition: forms[0] for composition, forms in self.forms.items()}
        self._hull, self._volumes = None, np.array([usual_volume(symbol) for symbol in self.target.elements])
        if self.target.composition or not lowest:
            return
        totals = [Entry(self.target.formula(c), form.energy, "potential") for c, form in lowest.items()]
        shares = np.array([np.array(c) / sum(c) for c in lowest])
        if (shares == 1).any(axis=0).all():
            self._zeros = np.array(
                [lowest[tuple(row)].energy for row in np.eye(len(self.numbers), dtype=int).tolist()]
            )
            self._hull = Hull(formation_entries(totals))
            self._volumes = np.linalg.lstsq(shares, np.array([form.volume for form in lowest.values()]))[0]

    def _floor(self, composition: Counts) -> float:
        """The energy to beat, in eV/atom: of the hull, or of the lowest form."""
        if self._hull:
            amounts = {symbol: n for symbol, n in zip(self.target.elements, composition, strict=True) if n}
            return self._hull.decompose(amounts).energy + float(self._zeros @ composition) / sum(composition)
        return self.forms[composition][0].energy if composition in self.forms else np.inf

    def _counts(self, atoms: Atoms) -> Counts:
        return counts_of(atoms, self.numbers)

    def _ceiling(self, atoms: Atoms) -> float:
        return len(atoms) * (self.floor(reduced(self._counts(atoms))) + WINDOW)

    def _weights(self) -> np.ndarray:
        """How the next round is shared among the compositions."""
        gaps, found = np.full(len(self._priors), 1.5 * WINDOW), np.zeros(len(self._priors))
        for composition, (lowest, *_) in self.forms.items():
            place = self._places[composition]
            gaps[place], found[place] = (
                min(lowest.energy - self.floor(composition), gaps[place]),
                lowest.hits.total(),
            )
        # The larger its cell, the longer a composition's best so far says little.
        tried, patience = self._tried[:, 0], 2 * np.sum(self._compositions, axis=1)
        return self._priors * np.exp(-gaps / _FAR * tried / (tried + patience)) / (1 + found / _FOUND_AGAIN)

    def _soft_starts(self, relaxer: Relaxer) -> list[Start]:
        """Along the soft modes of lowest forms that have stood for a round."""
        stood = [form for form in self.lowest() if form.first <= self.relaxed - self.round_size]
        starts = self.probe(stood, relaxer) if DISTORTION in self.sources else []
        return [Start(atoms, DISTORTION) for atoms in starts]

    def probe(self, forms: Iterable[Form], relaxer: Relaxer) -> list[Atoms]:
        """Computes the phonons of those forms that have none yet. Returns starts along their soft modes."""
        starts = []
        for form in forms:
            if np.isnan(form.frequency):
                form.frequency, found = distortions.soft_modes(
                    form.atoms, relaxer.forces, self.target.max_atoms
                )
                starts += found
        return starts

    def results(self) -> dict[Counts, list[Form]]:
        """The forms worth reporting, with the compositions nearest the hull first."""
        most, window = (20, WINDOW) if self.target.composition else (3, WINDOW / 2)
        kept = {
            c: [f for f in forms[:most] if f.energy <= self.floor(c) + window]
            for c, forms in self.forms.items()
        }
        heights = {c: round(forms[0].energy - self.floor(c), 7) for c, forms in self.forms.items()}
        return {c: kept[c] for c in sorted(kept, key=lambda c: (heights[c], sum(c) == 1)) if kept[c]}

    def _start(self, composition: Counts, rng: np.random.Generator) -> Start | None:
        tried, forms = self._tried[self._places[composition]], self.forms.get(composition, [])
        shares = {source: _SHARES[source] for source in self.sources}
        if PROTOTYPE in shares:
            shares[PROTOTYPE] *= (tried[1] < len(self._prototypes(composition))) * (1 if forms else 2)
        if not forms:
            shares.pop(DISTORTION, None)
        if not forms or (self.target.composition and len(self.numbers) == 1):
            shares.pop(EXCHANGE, None)
        if not (total := sum(shares.values())):
            return None
        source = list(shares)[rng.choice(len(shares), p=np.array(list(shares.values())) / total)]
        tried += 1, source == PROTOTYPE
        usual = max(5.0, float(self._volumes @ composition) / sum(composition))
        volume = forms[0].volume if forms else usual if self._hull else None
        if source == PROTOTYPE:
            frame, elements = self._prototypes(composition)[tried[1] - 1]
            atoms = Atoms(self.numbers[elements], frame.atoms.positions, cell=frame.atoms.cell)
            return Start(resized(atoms, volume or usual), source)
        if source == RANDOM:
            cells = self._cells[composition]
            # Small cells are soon exhausted, and crystals seldom have an odd number of units.
            weights = np.array([sum(c) * (0.3 if n % 2 and n > 1 else 1) for n, c in enumerate(cells, 1)])
            counts = cells[rng.choice(len(cells), p=weights / weights.sum())]
            if self.target.composition is None and rng.random() < _ON_LATTICE:
                ordered = distortions.ordering(self.numbers.repeat(counts), rng)
                return Start(resized(ordered, volume or usual), source)
            radii = (
                self._radii(forms[0]) if forms and rng.random() < 0.6 else hard_radii(self.target.elements)
            )
            return Start(resized(random_start(self.numbers, counts, volume, radii, rng)), source)
        parent = forms[min(len(forms) - 1, int(rng.exponential(4 if self.target.composition else 1)))].atoms
        if source == DISTORTION:
            return Start(resized(distortions.distorted(parent, self.target.max_atoms, rng)), source)
        others = [] if self.target.composition else self.numbers.tolist()
        return Start(resized(distortions.exchanged(parent, self.target.max_atoms, others, rng)), source)

    def _list_prototypes(self, composition: Counts) -> list[tuple[Frame, np.ndarray]]:
        """Substitutions first, and the user's own before the library's; otherwise in a random order."""
        found, rng = [], np.random.default_rng([self.seed, *composition])
        for rank, frames in enumerate([self.known, library()]):
            for frame in frames:
                if len(frame.atoms) <= self.target.max_atoms and len(frame.atoms) % sum(composition) == 0:
                    ways, plain = fillings(frame, composition)
                    # A frame with many fillings must not crowd out those with few.
                    turns = rng.permutation(len(ways)) + rng.random(len(ways))
                    found += [
                        ((not p, rank, turn), frame, w) for w, p, turn in zip(ways, plain, turns, strict=True)
                    ]
        return [(frame, way) for _, frame, way in sorted(found, key=lambda item: item[0])]


def _priors(compositions: np.ndarray, hints: list[int]) -> np.ndarray:
    """Each subsystem gets a like share, and within it simple formulas get more. Hints get a third of all."""
    priors = compositions.sum(axis=1) ** -2.0
    systems = (compositions > 0) @ 2 ** np.arange(compositions.shape[1])
    priors /= np.bincount(systems, priors)[systems]
    priors[(compositions > 0).sum(axis=1) == 1] *= 0.1
    priors /= priors.sum()
    priors[hints] += 0.5 / max(1, len(hints))
    return priors
