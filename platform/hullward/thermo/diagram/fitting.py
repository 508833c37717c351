"""From computed free energies and antisites to the phases of a diagram."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from hullward.errors import InputError
from hullward.thermo.diagram.construction import SCAN, Diagram, build_diagram
from hullward.thermo.diagram.phases import AntisitePhase, LinePhase, Piecewise, Smooth, Solution, Sublattice
from hullward.thermo.diagram.settings import Modelling
from hullward.thermo.free_energy.defects import Antisite, Defects
from hullward.thermo.free_energy.results import FreeEnergy, basis, least_squares

LIQUID = "liquid"
DILUTE = 0.2  # of a kind of site. With more antisites than this, what one alone costs says little.
MAX_MISFIT = 2e-3  # eV/atom
_MILD = 0.25  # eV: with heats of solution below this, two elements on one lattice mix almost at random
_MARGIN = 1.02  # in temperature, beyond the sampled range
_SAME_CRYSTAL = 2e-4  # eV/atom
_HIGHEST_ORDER = 8  # Beyond it, a polynomial swings between evenly spaced mixtures.
_NEGLIGIBLE = 1e-3  # eV/atom
_SEARCH = 200  # temperatures

Fitted = Smooth | Piecewise


@dataclass(frozen=True)
class Measurements:
    """What was computed for a binary system. A solid with no entry in `defects` is a line phase.

    `order` is the highest Redlich–Kister term of the melt; 0 makes it regular, and None leaves it to the
    data. With `regular_ends`, an element's crystal becomes a regular solution instead of a host of ideal
    antisites.
    """

    elements: tuple[str, str]
    solids: Mapping[str, FreeEnergy]
    melts: Sequence[FreeEnergy]
    defects: Mapping[str, Defects]
    order: int | None = None
    regular_ends: bool = True

    @classmethod
    def of(
        cls,
        elements: Sequence[str],
        energies: Mapping[str, FreeEnergy],
        defects: Mapping[str, Defects],
        modelling: Modelling,
    ) -> "Measurements":
        """From the free energies of the crystals and the melts together."""
        solids = {name: energy for name, energy in energies.items() if not energy.liquid}
        melts = [energy for energy in energies.values() if energy.liquid]
        pair, regular = (elements[0], elements[1]), modelling.defects == "harmonic"
        return cls(pair, solids, melts, defects, modelling.melt_order, regular)

    def diagram(self, low: float, high: float, samples: int = 0, seed: int = 0, scan: int = SCAN) -> Diagram:
        """From `low` to `high` K, with errors from so many `samples`. It is blank where no model holds."""
        whole = build_diagram(self.elements, self.phases(), low, high, self.samples(samples, seed), scan)
        return whole.within(self.holds)

    def doubts(self, diagram: Diagram) -> list[str]:
        """A sentence for each reason why the diagram is blank somewhere, or less sure than its errors say."""
        needed: dict[str, list[float]] = {}
        for kelvin, blanks in diagram.blanks.items():
            for blank in blanks:
                needed.setdefault(blank.phase, []).append(kelvin)
        return [
            *(f"Part of the diagram is blank: {self._shortfall(*item)}" for item in needed.items()),
            *(f"In {name}, {note}" for name, found in self.defects.items() for note in found.notes),
            *(
                f"The model of {name} misses its free energies by up to {1000 * misfit:.1f} meV/atom"
                for name, misfit in self.misfits().items()
                if misfit > MAX_MISFIT
            ),
        ]

    def x(self, energy: FreeEnergy) -> float:
        return energy.fractions.get(self.elements[1], 0.0)

    def phases(self) -> list[Fitted]:
        """Extrapolated far, a crystal would return above its melting point, and a melt below it.

        So where an unsampled crystal's entropy reaches the melt's, it runs parallel to the melt from
        there up. An unsampled pure melt does the same with its crystal on the way down.
        """
        cold = [limit for limit, _ in self._glasses.values()]
        hot = [limit for limit, _ in self._superheated.values()]
        breaks = hot + [limit for limit in cold if hot and limit > min(hot)]
        solids = [
            _joined(partial(self._solid, n), breaks) for n in self.solids if not self._is_second_twin(n)
        ]
        return [*solids, _joined(partial(self._melt_at, self.melt()), cold)] if self.melts else solids

    def samples(self, count: int, seed: int = 0) -> Iterator[list[Fitted]]:
        """The phases, fitted again to free energies drawn within their errors."""
        rng = np.random.default_rng(seed)
        for _ in range(count):
            solids = {name: energy.resampled(rng) for name, energy in self.solids.items()}
            melts = [melt.resampled(rng) for melt in self.melts]
            yield replace(self, solids=solids, melts=melts, order=self.melt_order).phases()

    @cached_property
    def melt_order(self) -> int:
        """`order`, or else the lowest from 1 up that further terms would not improve on.

        They do if they move the model at a mixture by both three standard deviations and 1 meV/atom.
        """
        if self.order is not None:
            return self.order
        mixtures = self._mixtures()
        if len(mixtures) < 3:
            return 1
        x, kelvin, _ = self._points(mixtures)
        closest = self._melt(len(mixtures) - 1).gibbs(x, kelvin)
        variances = np.concatenate([melt.errors for melt in mixtures]) ** 2
        for pure in (melt for melt in self.melts if self.x(melt) in (0, 1)):
            share = x if self.x(pure) else 1 - x
            variances += (share * np.interp(kelvin, pure.temperatures, pure.errors)) ** 2
        allowed = np.maximum(3 * np.sqrt(variances), _NEGLIGIBLE)
        highest = min(len(mixtures) - 1, _HIGHEST_ORDER)
        fitting = (
            order
            for order in range(1, highest)
            if (np.abs(self._melt(order).gibbs(x, kelvin) - closest) <= allowed).all()
        )
        return next(fitting, highest)

    @property
    def needs_mixtures(self) -> bool:
        """Whether the melt has a term per mixture, so that nothing checks its course between them."""
        return bool(self.melts) and self.melt_order + 1 >= len(self._mixtures())

    def melt(self) -> Solution:
        """The melt's model wherever its entropy is above the crystals'."""
        return self._fitted_melt

    @cached_property
    def _fitted_melt(self) -> Solution:
        return self._melt(self.melt_order)

    def _mixtures(self) -> list[FreeEnergy]:
        return list({self.x(melt): melt for melt in self.melts if 0 < self.x(melt) < 1}.values())

    def _melt(self, order: int) -> Solution:
        """The pure melts keep their own curves.

        Each interaction is linear in T, and the first has T ln T too.
        """
        by_x, mixtures = {self.x(melt): melt for melt in self.melts}, self._mixtures()
        if not {0.0, 1.0} <= by_x.keys() or len(mixtures) <= order:
            raise InputError(
                f"a melt of order {order} needs both pure liquids and {order + 1} mixtures; "
                "there are "
                f"free energies at x = {', '.join(f'{x:.3g}' for x in sorted(by_x))}"
            )
        x, kelvin, values = self._points(mixtures)
        terms = [(k, term) for k in range(order + 1) for term in range(2 if k else 3)]
        design = np.column_stack(
            [x * (1 - x) * (1 - 2 * x) ** k * basis(kelvin)[:, term] for k, term in terms]
        )
        interactions = np.zeros((order + 1, 4))
        ends = np.array([by_x[x].coefficients() for x in (0.0, 1.0)])
        found = Solution(LIQUID, ends, interactions, True)
        excess = values - self._melt_gibbs(found, x, kelvin)
        interactions[tuple(np.transpose(terms))] = least_squares(design, excess)
        return found

    @cached_property
    def _glasses(self) -> dict[int, tuple[float, np.ndarray]]:
        """By side: where a cooled pure melt's entropy falls to its crystal's, and its G from there down."""
        found = {}
        for melt in self.melts:
            crystals = [solid for solid in self.solids.values() if self.x(solid) == self.x(melt)]
            if self.x(melt) not in (0, 1) or not crystals:
                continue
            lowest = min(energy.temperatures[0] for energy in (*self.solids.values(), *self.melts))
            own, crystal = melt.coefficients(), min(crystals, key=lambda g: float(g(lowest))).coefficients()
            kelvin = np.geomspace(melt.temperatures[0], lowest, _SEARCH)
            if limit := _equal_entropy(kelvin, basis(kelvin) @ (own - crystal)):
                found[round(self.x(melt))] = limit, _shifted(crystal, basis(limit) @ (own - crystal))
        return found

    def _melt_at(self, melt: Solution, kelvin: float) -> Solution:
        ends = melt.ends.copy()
        for side, (limit, glass) in self._glasses.items():
            ends[side] = glass if kelvin < limit else ends[side]
        return replace(melt, ends=ends)

    def _melt_gibbs(self, melt: Solution, x: float | np.ndarray, kelvin: np.ndarray) -> np.ndarray:
        gibbs = melt.gibbs(x, kelvin)
        for side, (limit, glass) in self._glasses.items():
            gibbs += (kelvin < limit) * (x if side else 1 - x) * (basis(kelvin) @ (glass - melt.ends[side]))
        return gibbs

    @cached_property
    def _superheated(self) -> dict[str, tuple[float, float]]:
        """By crystal: where its entropy rises to the melt's, and how far above the melt it is there."""
        found = {}
        for name, solid in self.solids.items() if self.melts else ():
            highest = max(melt.temperatures[-1] for melt in self.melts)
            kelvin = np.geomspace(solid.temperatures[-1], max(highest, solid.temperatures[-1]), _SEARCH)
            gaps = solid(kelvin) - self._melt_gibbs(self.melt(), self.x(solid), kelvin)
            if limit := _equal_entropy(kelvin, gaps):
                found[name] = limit, float(np.interp(limit, kelvin, gaps))
        return found

    def _gibbs(self, name: str, kelvin: float) -> np.ndarray:
        """(4,): the coefficients of the perfect crystal that hold at this temperature."""
        if name not in self._superheated or kelvin < self._superheated[name][0]:
            return self.solids[name].coefficients()
        melt = self._melt_at(self.melt(), kelvin).coefficients(self.x(self.solids[name]))
        return _shifted(melt, self._superheated[name][1])

    def misfits(self) -> dict[str, float]:
        """The largest difference between each phase's model and its computed free energies, in eV/atom."""
        found = {name: float(np.abs(g(g.temperatures) - g.values).max()) for name, g in self.solids.items()}
        if self.melts:
            x, kelvin, values = self._points(self.melts)
            found[LIQUID] = float(np.abs(self._melt_gibbs(self.melt(), x, kelvin) - values).max())
        return found

    def holds(self, name: str, x: np.ndarray, kelvin: float) -> np.ndarray:
        """(n,) bool: where the phase was sampled at this temperature, and its model holds."""
        own = [self.solids[n] for n in (name, self._merged(name)) if n and n in self.solids] or self.melts
        own = sorted(own, key=self.x)
        at = [self.x(energy) for energy in own]
        coldest, hottest = (np.interp(x, at, [energy.temperatures[end] for energy in own]) for end in (0, -1))
        low, high = self._reach(name, kelvin)
        return (coldest / _MARGIN <= kelvin) & (kelvin <= hottest * _MARGIN) & (low <= x) & (x <= high)

    @cached_property
    def _reach(self) -> Callable[[str, float], tuple[float, float]]:
        """Remembered, as every resampled diagram asks again."""
        phases = {phase.name: phase for phase in self.phases()}
        return cache(lambda name, kelvin: phases[name].reach(kelvin))

    def _shortfall(self, name: str, kelvins: Sequence[float]) -> str:
        """Why the phase has no place at these temperatures, where its model would make it stable."""
        where = f"between {min(kelvins):.0f} and {max(kelvins):.0f} K"
        if name == LIQUID:
            return (
                f"the melt is needed {where}, below where it could be sampled. With more steps it stays "
                "in equilibrium further down"
            )
        sampled = self.solids[name].temperatures
        if min(kelvins) < sampled[0] / _MARGIN or max(kelvins) > sampled[-1] * _MARGIN:
            return (
                f"{name} is needed {where}, but it held only from {sampled[0]:.0f} to {sampled[-1]:.0f} K. "
                "It may hold longer in a larger cell, or another crystal may be missing"
            )
        return (
            f"{name} would take up more than {DILUTE:.0%} of antisites {where}, which its model of single "
            "antisites cannot describe. A compound may be missing there"
        )

    def _points(self, melts: Sequence[FreeEnergy]) -> np.ndarray:
        """(3, n): composition, temperature and value."""
        return np.hstack([[np.full(len(m.values), self.x(m)), m.temperatures, m.values] for m in melts])

    def _solid(self, name: str, kelvin: float) -> Smooth:
        gibbs, x = self._gibbs(name, kelvin), self.x(self.solids[name])
        if name not in self.defects:
            return LinePhase(name, x, gibbs)
        defects = self.defects[name]
        if self.regular_ends and defects.swapped is not None and self._crystals_at(1 - x):
            return self._terminal(name, round(x), defects.swapped, kelvin)
        sites = [Sublattice(a.share, self.elements.index(a.host), _cost(a)) for a in defects.antisites]
        if self.regular_ends and 0 < x < 1:
            crowding = [self._crowding(name, sites, host, kelvin) for host in (0, 1)]
            sites = [site._replace(crowding=crowding[site.host]) for site in sites]
        return AntisitePhase(name, gibbs, sites, limit=DILUTE)

    def _crowding(self, name: str, sites: Sequence[Sublattice], host: int, kelvin: float) -> np.ndarray:
        """(4,), and 0 unless ideal antisites on all sites of `host` would undercut the other element.

        Then that end is the element's ground state, raised by what this lattice costs it at rest.
        """
        crystals = self._crystals_at(1.0 - host)
        if not crystals:
            return np.zeros(4)
        ground = min(crystals, key=lambda crystal: self.defects[crystal].energy)
        swaps = np.sum([site.share * site.cost for site in sites if site.host == host], axis=0)
        ideal = self.solids[name].coefficients() + swaps - self.solids[ground].coefficients()
        if (basis(np.union1d(*(self.solids[n].temperatures for n in (name, ground)))) @ ideal > 0).all():
            return np.zeros(4)
        rest = self.defects[ground].energy
        # The lattice may be the element's own, which must not tie with it.
        raised = max(self.defects[name].filled.get(self.elements[1 - host], rest) - rest, _NEGLIGIBLE)
        lacking = _shifted(self._gibbs(ground, kelvin), raised) - self._gibbs(name, kelvin) - swaps
        return lacking / sum(site.share for site in sites if site.host == host)

    def _terminal(self, name: str, side: int, swapped: float, kelvin: float) -> Solution:
        """A solution with the computed dilute limit. Ideal antisites could be far too low at the other end.

        That end is the other element's ground state, raised by what this lattice costs it at rest. If
        both elements have this lattice, both dilute limits are met.
        """
        twin = self._twin(name)
        other = twin or min(self._crystals_at(1.0 - side), key=lambda name: self.defects[name].energy)
        near, far = self._gibbs(name, kelvin), self._gibbs(other, kelvin)
        far[0] += 0.0 if twin else swapped - self.defects[other].energy
        excess = _cost(self.defects[name].antisites[0]) - (far - near)
        # The two dilute limits, at x = 0 and at x = 1.
        limits = [excess, _cost(self.defects[twin].antisites[0]) - (near - far)] if twin else [excess] * 2
        ends, (first, second) = ([far, near], limits[::-1]) if side else ([near, far], limits)
        interactions = np.array([first + second, first - second])[: 1 + bool(twin)] / 2
        reach = (0.0, 1.0) if self._merged(name) else (1 - DILUTE, 1.0) if side else (0.0, DILUTE)
        return Solution(name, np.array(ends), interactions, limits=reach)

    def _crystals_at(self, x: float) -> list[str]:
        return [name for name, energy in self.solids.items() if self.x(energy) == x and name in self.defects]

    def _twin(self, name: str) -> str | None:
        """The other element's crystal on the same lattice as this one."""
        own = self.defects.get(name)
        if not self.regular_ends or own is None or own.swapped is None:
            return None
        for other in self._crystals_at(1 - self.x(self.solids[name])):
            found = self.defects[other]
            if found.group != own.group or found.swapped is None:
                continue
            if max(abs(found.energy - own.swapped), abs(found.swapped - own.energy)) < _SAME_CRYSTAL:
                return other
        return None

    def _merged(self, name: str) -> str | None:
        """The twin, if the two are one phase at all compositions: both limits are known, and both mild."""
        if (twin := self._twin(name)) is None:
            return None
        own, other = self.defects[name], self.defects[twin]
        gap = other.energy - own.energy
        heats = own.antisites[0].energy - gap, other.antisites[0].energy + gap
        return twin if max(map(abs, heats)) <= _MILD else None

    def _is_second_twin(self, name: str) -> bool:
        return self.x(self.solids[name]) == 1 and self._merged(name) is not None


def _equal_entropy(kelvin: np.ndarray, gaps: np.ndarray) -> float | None:
    """The first of `kelvin` beyond which a phase that lies `gaps` above its rival would draw nearer again."""
    turns = np.flatnonzero((np.diff(gaps) < -1e-12) & (gaps[:-1] > 0))
    return float(kelvin[turns[0]]) if len(turns) else None


def _shifted(coefficients: np.ndarray, energy: float | np.ndarray) -> np.ndarray:
    return coefficients + energy * np.array([1.0, 0, 0, 0])


def _joined(at: Callable[[float], Smooth], breaks: Sequence[float]) -> Fitted:
    """`at` gives the model that holds from a temperature up to the next of `breaks`."""
    breaks = sorted(set(breaks))
    return Piecewise(breaks, [at(kelvin) for kelvin in (0.0, *breaks)]) if breaks else at(0.0)


def _cost(antisite: Antisite) -> np.ndarray:
    return np.array([antisite.energy, -antisite.entropy, 0.0, 0.0])
