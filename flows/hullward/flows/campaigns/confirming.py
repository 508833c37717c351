"""What campaigns that look for stable crystals share: a label is a validation, and a find a new crystal."""

import math
from typing import Any

from hullward.db.validations import FAILED
from hullward.engines import Engine
from hullward.engines.processes import usable_cores
from hullward.flows.campaigns.loop import Loop, Outcome
from hullward.flows.engines import EngineRequest
from hullward.flows.validate import plan as validate_plan
from hullward.flows.validate import steps as validate_steps
from hullward.thermo.distances import within


class Confirming(Loop):
    """Its section has `max_hull`, and it freezes a `reference`."""

    @property
    def max_hull(self) -> float:
        return float(getattr(self.settings, self.settings.kind).max_hull)

    def choice(self) -> Engine | EngineRequest:
        """DFT gets the settings that each crystal needs, and a potential is one engine for all."""
        request = self.settings.engine.request("screening")
        return request if validate_plan.is_dft(request) else self.engine(self.settings.elements, "screening")

    def confirm(
        self, inputs: validate_plan.Inputs, retry: bool, reference: str | None = None
    ) -> list[Outcome]:
        """Relax the crystals with the campaign's engine, here and now, and hold them against the hull."""
        plan, failures = validate_steps.relax_here(
            inputs, self.choice(), reference or self.frozen["reference"], self.labeller(retry)
        )
        rows, outcomes = validate_steps.place(plan, failures), []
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
