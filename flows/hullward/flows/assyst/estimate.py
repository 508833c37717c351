"""What a run would compute, and at what cost, without computing anything."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms

from hullward.crystals.random.generation import Seed
from hullward.engines import Engine, Task
from hullward.flows.assyst.active import batch_size
from hullward.flows.assyst.flow import AssystMaker
from hullward.flows.assyst.limits import Probes
from hullward.flows.assyst.paper import PERTURBATIONS, RELAXATIONS
from hullward.flows.assyst.recipe import Run
from hullward.flows.verify.flow import guess_calculations
from hullward.flows.verify.phases import Start

_SAMPLE = 60


class Line(NamedTuple):
    stage: str
    structures: int
    core_hours: float


def estimate(maker: AssystMaker, run: Run, phases: Sequence[Start] = ()) -> list[Line]:
    """The most structures that each stage can have, and the engine's own rough cost of a sample of them."""
    maker.check(run)
    recipe, rng = run.recipe, np.random.default_rng(0)
    seeds = recipe.seeds(recipe.crystals)
    pool: Sequence[Seed] = seeds if maker.mode == "paper" else recipe.seeds(_SAMPLE)
    crystals = [recipe.crystal(pool[index]).atoms for index in rng.permutation(len(pool))[:_SAMPLE]]
    copies = {
        step: [next(recipe.perturbations.of(a, step, recipe.geometry, rng, Counter()), a) for a in crystals]
        for step in PERTURBATIONS
    }

    def hours(
        count: int, sample: Sequence[Atoms], engine: Engine = run.engine, task: Task = "static"
    ) -> float:
        return count * float(np.mean([engine.cost(atoms, task) for atoms in sample])) / 3600

    probes = [made.atoms for made in Probes(run, walled=maker.mode == "active").made]
    lines = [Line("dimers and free atoms", len(probes), hours(len(probes), probes))]
    if maker.mode == "paper":
        assert run.coarse
        static = hours(len(seeds), crystals)
        lines.append(Line("random crystals", len(seeds), static))
        for task in RELAXATIONS:
            relaxing = hours(len(seeds), crystals, run.coarse, task)
            lines.append(Line(f"{task} relaxations", len(seeds), static + relaxing))
            if recipe.every:
                steps = run.coarse.cost(crystals[0], task) / run.coarse.cost(crystals[0])
                samples = len(seeds) * int((steps - 1) // recipe.every)
                lines.append(Line(f"{task} path, about", samples, hours(samples, crystals)))
        for step in PERTURBATIONS:
            count = sum(recipe.perturbations.count(step, sum(n for _, n in s.formula)) for s in seeds)
            lines.append(Line(f"copies by {step}", count, hours(count, copies[step])))
    else:
        taken, mixed = 0, [*crystals, *copies["rattle"], *copies["stretch"]]
        each = hours(1, mixed)
        while size := batch_size(run, taken, maker.calls(run)):
            count = size - (0 if taken else len(probes))
            lines.append(Line(f"round {len(lines)}", count, count * each))
            taken += size
    if maker.verifier:
        for part, cases in guess_calculations(maker.verifier, run.engine, recipe.elements, phases).items():
            sample = [cases[index] for index in rng.permutation(len(cases))[:_SAMPLE]]
            cost = len(cases) * float(np.mean([run.engine.cost(c.atoms, c.task) for c in sample])) / 3600
            lines.append(Line(f"verify {part}", len(cases), cost))
    return lines


def as_text(lines: Sequence[Line]) -> str:
    total = Line("total", sum(line.structures for line in lines), sum(line.core_hours for line in lines))
    rows = (f"{line.stage:<24}{line.structures:>12,}{line.core_hours:>14,.2f}" for line in (*lines, total))
    return "\n".join([f"{'Stage':<24}{'Structures':>12}{'Core hours':>14}", *rows])
