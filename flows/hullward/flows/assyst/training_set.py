"""The frozen outcome of either mode, with its account."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from hullward.crystals.random.filters import LabelFilter
from hullward.db.assyst import save_plain, spending
from hullward.db.calculations import Calculation
from hullward.db.datasets import freeze_dataset
from hullward.errors import HullwardError
from hullward.flows.assyst.limits import Probes
from hullward.flows.assyst.recipe import Run
from hullward.progress import log


def freeze_training_set(
    run: Run,
    labels: Iterable[str],
    limits: LabelFilter,
    stages: Sequence[Mapping[str, Any]],
    paid: Iterable[Calculation],
    **account: Any,
) -> dict[str, str]:
    """The id of the data set, and the name of its account.

    Each of `stages` has a `step`, the number of structures `kept`, and those `rejected` by reason.
    """
    members = list(labels)
    if not members:
        reasons = sorted({reason for stage in stages for reason in stage["rejected"]})
        raise HullwardError(
            f"no structure is left to fit to; they were rejected for: {', '.join(reasons)}. "
            "Loosen that limit, or remove the cause of the failures and add --retry"
        )
    if failures := Probes(run).failures():
        log.warning(
            "%d dimers or free atoms failed, and the limits on forces and energies do without them", failures
        )
    dataset = freeze_dataset(run.name, members)
    account |= {"dataset": dataset, "stages": stages, "limits": asdict(limits), "spent": spending(paid)}
    return {"dataset": dataset, "account": save_plain(account)}
