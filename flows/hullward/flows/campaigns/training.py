"""The campaign that trains a potential. An item is the id of a structure to label."""

from functools import cached_property
from typing import Any

from hullward.db import store
from hullward.db.calculations import find_labels, save_work
from hullward.db.potentials import name_potential
from hullward.engines.workers import usable_cores
from hullward.flows.assyst.active import least_budget
from hullward.flows.assyst.recipe import Recipe, Run
from hullward.flows.assyst.rounds import plan_round, selection_notes
from hullward.flows.campaigns.loop import Loop, Outcome, Plan
from hullward.flows.run import run_flow
from hullward.progress import log
from hullward.schemas import Round


class Training(Loop):
    """The rounds of `hullward assyst`. The newest potential has the campaign's name."""

    @cached_property
    def run(self) -> Run:
        return Run.load(self.frozen["run"])

    def freeze(self) -> dict[str, Any]:
        assert self.settings.potential
        section = self.settings.potential.model_dump(exclude={"target"})
        recipe = Recipe.of(self.settings.elements, seed=self.settings.seed, **section)
        recipe.seeds(1)
        run = Run(recipe, self.engine(recipe.elements, "accurate"))
        if self.settings.budget.labels < (least := least_budget(run)):
            log.warning(
                "the dimers and enough crystals for a first fit take %d labels: raise the budget", least
            )
        return {"run": run.save()}

    def plan(self, number: int, labels: list[str], taken: set[str], size: int) -> Plan:
        earlier = {"campaign": self.settings.name, "number": {"$lt": number}}
        last = store.collection(Round).find_one(earlier, sort=[("number", -1)]) or {}
        planned = plan_round(self.run, number, taken, size, last.get("model"))
        if planned.model:
            name_potential(planned.model, self.settings.name)
        return Plan(planned.items, planned.n_labels, planned.model, error=planned.error)

    def label(self, item: str, retry: bool) -> Outcome:
        assert self.settings.potential
        calculation = self.run.static(item)
        run_flow(self.labeller(retry).make(save_work([self.run.engine], [calculation])))
        label = find_labels([calculation.label])[calculation.label]
        seconds = label.get("seconds", 0.0) * (self.run.engine.cores or usable_cores())
        if failure := label.get("failure"):
            return Outcome(core_seconds=seconds, cause=failure["cause"], message=failure.get("message"))
        expected = selection_notes(self.run, [item]).get(item, {}).get("energy")
        target = self.settings.potential.target * label["nsites"]
        return Outcome(
            calculation.label, expected is not None and abs(label["energy"] - expected) > target, seconds
        )
