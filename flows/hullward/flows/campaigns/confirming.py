"""What campaigns that look for stable crystals share: a label is a validation, and a find a new crystal."""

import math
from typing import Any

from hullward.db.calculations import load_work
from hullward.db.validations import FAILED
from hullward.db.validations import Plan as ValidationPlan
from hullward.engines.processes import usable_cores
from hullward.flows import validate_plan, validate_steps
from hullward.flows.campaigns.loop import Loop, Outcome
from hullward.thermo.distances import within


class Confirming(Loop):
    """Its section has `max_hull`, and it freezes a `reference`."""

    @property
    def max_hull(self) -> float:
        return float(getattr(self.settings, self.settings.kind).max_hull)

    def confirm(self, inputs: validate_plan.Inputs, retry: bool) -> list[Outcome]:
        """Relax the crystals with the campaign's engine, here and now, and hold them against the hull."""
        request, labeller = self.settings.engine.request("screening"), self.labeller(retry)
        choice = (
            request if validate_plan.is_dft(request) else self.engine(self.settings.elements, "screening")
        )
        plan_id, work = validate_plan.plan_crystals(inputs, choice, self.frozen["reference"])
        plan = ValidationPlan.load(plan_id)
        labeller.compute(plan.engines.values(), load_work(work)[1])
        labeller.compute(plan.engines.values(), load_work(validate_steps.plan_other_sides(plan_id, False))[1])
        rows, outcomes = validate_steps.place(plan, validate_steps.conclude(plan, False)), []
        for crystal, row in zip(plan.crystals, rows, strict=True):
            seconds = row["seconds"] * (plan.engines[crystal.method].cores or usable_cores())
            if row["status"] == FAILED:
                outcomes.append(Outcome(core_seconds=seconds, cause=row["cause"], message=row["failure"]))
            else:
                outcomes.append(self.outcome(row["label"], row, seconds))
        return outcomes

    def outcome(self, label: str, row: dict[str, Any], core_seconds: float = 0.0) -> Outcome:
        """A find is near enough to the hull, and of a composition that the reference lacks."""
        near = within(row.get("e_above_hull", math.inf), self.max_hull)
        found = bool(near and "e_form_known" not in row)
        return Outcome(label=label, found=found, core_seconds=core_seconds, score=row.get("e_above_hull"))
