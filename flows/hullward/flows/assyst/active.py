"""The cheaper mode as a flow: rounds of selection and labelling, until the budget is spent."""

from collections import Counter, defaultdict
from dataclasses import asdict
from typing import Any

from jobflow import Flow, Response, job

from hullward.db.assyst import cached_plain, load_plain, save_plain
from hullward.db.calculations import save_work
from hullward.errors import HullwardError, InputError
from hullward.flows.assyst.limits import Probes, accepted
from hullward.flows.assyst.recipe import Run
from hullward.flows.assyst.rounds import plan_round, selection_notes, weighted_labels
from hullward.flows.assyst.training_set import freeze_training_set
from hullward.flows.label import LabelMaker
from hullward.progress import log

CALLS_PER_ELEMENT = 1000  # the default budget
_BATCH_PER_ELEMENT, _GROWTH = 25, 0.4
_SATED = 1 / 8  # of a batch: so few labels are not worth another fit


def batch_size(run: Run, taken: int, budget: int) -> int:
    """Only the last batch depends on the budget, so a run can go on when it is raised."""
    return min(budget - taken, _whole_batch(run, taken))


def _whole_batch(run: Run, taken: int) -> int:
    usual = max(_BATCH_PER_ELEMENT * len(run.recipe.elements), round(_GROWTH * taken))
    return usual + (0 if taken else len(Probes(run, walled=True).made))


def _is_spent(run: Run, taken: int, budget: int) -> bool:
    return budget - taken <= _SATED * _whole_batch(run, taken)


def least_budget(run: Run) -> int:
    return _BATCH_PER_ELEMENT * len(run.recipe.elements) + len(Probes(run).made)


def check_budget(run: Run, budget: int) -> None:
    if budget < (least := least_budget(run)):
        raise InputError(
            f"the dimers and the first batch take {least} calculations: give at least that budget"
        )


@job
def next_round(
    run: str,
    budget: int,
    labeller: LabelMaker,
    history: str | None = None,
    labelled: dict[str, Any] | None = None,
) -> Response:
    """Replace itself with a round's labels and the next round, or give the output of `freeze_training_set`.

    `history` names the list of the rounds so far, and `labelled` is the summary of the last one's labels.
    A round is planned once, and read back ever after.
    """
    loaded, rounds = Run.load(run), load_plain(history) if history else []
    taken = [item for earlier in rounds for item in earlier["items"]]
    if labelled and not labelled["done"] and len(rounds) == 1:
        causes = ", ".join(labelled["failed"])
        raise HullwardError(
            f"every calculation of the first round failed ({causes}). Once the cause is removed, add --retry"
        )
    sated = rounds and len(rounds[-1]["items"]) <= _SATED * rounds[-1].get("room", 0)
    if sated or _is_spent(loaded, len(taken), budget):
        return Response(output=_training_set(loaded, rounds, taken, budget))

    def plan() -> dict[str, Any]:
        size, previous = batch_size(loaded, len(taken), budget), rounds[-1]["model"] if rounds else None
        return asdict(plan_round(loaded, len(rounds), set(taken), size, previous))

    planned = load_plain(cached_plain("assyst round", {"run": loaded.id, "number": len(rounds)}, plan))
    planned["items"] = planned["items"][: budget - len(taken)]
    log.info("Round %d: %d labels so far, %d more chosen", len(rounds) + 1, len(taken), len(planned["items"]))
    labelling = labeller.make(save_work([loaded.engine], map(loaded.static, planned["items"])))
    following = next_round(run, budget, labeller, save_plain([*rounds, planned]), labelling.output)
    return Response(replace=Flow([labelling, following], output=following.output))


def _training_set(run: Run, rounds: list[dict[str, Any]], taken: list[str], budget: int) -> dict[str, str]:
    by_step = defaultdict(list)
    notes = selection_notes(run, taken)
    for structure in filter(notes.__contains__, taken):
        by_step[notes[structure]["step_of"]].append(structure)
    limits, training, rows = Probes(run).limits(), [], []
    for step, structures in sorted(by_step.items()):
        rejected: Counter[str] = Counter()
        kept = list(accepted(run, limits, structures, rejected))
        rows.append({"step": step, "kept": len(kept), "rejected": dict(rejected)})
        training += kept
    if walls := Probes(run, walled=True).wall_labels() if training else []:
        rows.append({"step": "close dimer", "kept": len(set(walls)), "rejected": {}})
    return freeze_training_set(
        run,
        weighted_labels(training) + walls,
        limits,
        rows,
        map(run.static, taken),
        rounds=[{**planned, "items": len(planned["items"])} for planned in rounds],
        ended="the budget is spent"
        if _is_spent(run, len(taken), budget)
        else "selection asks for little more",
    )
