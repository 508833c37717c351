"""The campaign that looks for stable crystals. An item is a filling, such as `Na-Al-K-F`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from jobflow import Flow

from hullward.crystals.formulas import NOBLE_GASES
from hullward.crystals.ground_states import ground_state
from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import Prototype, get_prototype
from hullward.db import screens, store
from hullward.db.candidates import candidate_fields
from hullward.db.datasets import dataset_members
from hullward.db.label_tables import LabelTable, read_labels
from hullward.db.references import find_reference, load_reference, save_reference
from hullward.db.site_labels import computed_labels, freeze_training, import_table, load_training
from hullward.engines.workers import usable_cores
from hullward.errors import InputError, ScaleError
from hullward.flows.campaigns.loop import Loop, Outcome, Plan
from hullward.flows.run import run_flow
from hullward.flows.screen import ScreenMaker, search_space
from hullward.flows.validate import ValidateMaker, load_crystals, load_rows, save_crystals
from hullward.schemas import Label, Screen
from hullward.schemas.base import now
from hullward.thermo.scales import PBE, conversion

POOL = 2000  # candidates among which a batch is chosen


class Screening(Loop):
    @cached_property
    def prototype(self) -> Prototype:
        return Prototype.from_dict(self.frozen["prototype"])

    def freeze(self) -> dict[str, Any]:
        section = self.settings.screen
        assert section
        prototype, reference = get_prototype(section.prototype), find_reference(section.reference)
        axes = search_space(prototype, self.settings.elements, section.sites)
        elements = {symbol for axis in axes for symbol in axis}
        if lacking := sorted(elements - (reference.hull.elements - NOBLE_GASES)):
            raise InputError(f"{reference.name} holds no compound of {', '.join(lacking)} to compete with")
        start = read_labels(section.labels, prototype, section.scale) if section.labels else None
        replay = read_labels(section.replay, prototype, section.scale or PBE) if section.replay else None
        if replay:
            scale = replay.scale
        else:
            for symbol in elements:
                ground_state(symbol)
            scale = self.engine(elements, "screening").scale or f"of the engine {self.settings.engine.name}"
        conversion(scale, reference.scale)
        if start and start.scale != scale:
            raise ScaleError(
                f"the first labels are on the scale {start.scale!r}, and the new ones on {scale!r}"
            )
        frozen = {
            "prototype": prototype.as_dict(),
            "axes": axes,
            "scale": scale,
            "reference": save_reference(reference),
        }
        if start:
            frozen["start"] = freeze_training(start.name, prototype, scale, import_table(start))
        if replay:
            sites, energies = zip(*replay.rows, strict=True)
            items = ["-".join(prototype.canonical(filling)) for filling in sites]
            frozen["replay"] = store.save_arrays({"items": np.array(items), "e_form": np.array(energies)})
        return frozen

    def plan(self, number: int, labels: list[str], taken: set[str], size: int) -> Plan:
        labels = labels + (dataset_members(self.frozen["start"])[0] if "start" in self.frozen else [])
        if "replay" not in self.frozen:
            labels += [label["_id"] for label in computed_labels(self.prototype, self.frozen["scale"])]
        if not labels:
            return Plan(self._explore(number, set(), taken, size), 0)
        dataset = freeze_training(self.settings.name, self.prototype, self.frozen["scale"], labels)
        training = load_training(dataset)
        seen, taken = set(training.sites.ravel()), taken | {"-".join(sites) for sites in training.by_sites}
        axes = [[symbol for symbol in axis if symbol in seen] for axis in self.frozen["axes"]]
        if not spaces.all_different(axes).any():
            return Plan(self._explore(number, seen, taken, size), len(training.energies))

        assert self.settings.screen
        maker = ScreenMaker(
            top=max(POOL, size) + len(taken), max_hull=self.settings.screen.max_hull, seed=self.settings.seed
        )
        steps = maker.from_stored(dataset, self.frozen["reference"], axes)
        summary = run_flow(Flow([*steps], output=steps[-1].output))
        view = screens.ScreenView(store.load(Screen, summary["screen"]))
        # The model can say nothing of an element that no label holds, so those come first.
        items = self._explore(number, seen, taken, size, unseen_only=True)
        items += self._exploit(view, taken | set(items), size - len(items))
        return Plan(items, len(training.energies), view.screen.model, view.screen.id, summary["held_out_mae"])

    def _exploit(self, view: screens.ScreenView, taken: set[str], size: int) -> list[str]:
        def item(candidate: dict[str, Any]) -> str:
            return "-".join(self.prototype.canonical(candidate["sites"]))

        new = screens.top_candidates(view.screen, new_only=True)
        pool = [
            candidate
            for candidate in new
            if item(candidate) not in taken and self._can_label(item(candidate))
        ]
        return list(map(item, view.diverse(pool[: max(POOL, size)], size)))

    def _explore(
        self, number: int, seen: set[str], taken: set[str], size: int, unseen_only: bool = False
    ) -> list[str]:
        """Random crystals, first those that bring in an element that no label holds."""
        axes = self.frozen["axes"]
        unseen = {symbol for axis in axes for symbol in axis} - seen
        if unseen_only and not unseen:
            return []
        shift = conversion(self.frozen["scale"], load_reference(self.frozen["reference"]).scale).of_space(
            self.prototype, axes
        )
        usable = np.flatnonzero(
            spaces.one_per_crystal(self.prototype, axes, np.zeros(shift.shape)) & np.isfinite(shift)
        )
        drawn = np.random.default_rng([self.settings.seed, number]).choice(
            usable, min(len(usable), 20 * size + 5000), replace=False
        )
        covering: list[str] = []
        others: list[str] = []
        for sites in map(self.prototype.canonical, spaces.fillings(axes, drawn)):
            if (item := "-".join(sites)) not in taken and self._can_label(item):
                (others if unseen.isdisjoint(sites) else covering).append(item)
                unseen -= set(sites)
        return (covering if unseen_only else covering + others)[:size]

    @cached_property
    def _replayed(self) -> dict[str, float]:
        """The lowest energy of each crystal in the table that stands in for DFT."""
        table = store.load_arrays(self.frozen["replay"])
        order = table["e_form"].argsort()[::-1]
        return dict(zip(table["items"][order].tolist(), table["e_form"][order].tolist(), strict=True))

    def workers(self) -> int:
        return 1 if "replay" in self.frozen else super().workers()

    def _can_label(self, item: str) -> bool:
        return "replay" not in self.frozen or item in self._replayed

    def label(self, items: Sequence[str], retry: bool) -> list[Outcome]:
        return [self._label(item, retry) for item in items]

    def _label(self, item: str, retry: bool) -> Outcome:
        assert self.settings.screen
        sites = self.prototype.assign(item)
        if "replay" in self.frozen:
            scale, energy = self.frozen["scale"], self._replayed[item]
            label = import_table(
                LabelTable(f"replay in {self.settings.name}", self.prototype, scale, [(sites, energy)])
            )[0]
            reference = load_reference(self.frozen["reference"])
            shift = conversion(scale, reference.scale).of_sites(self.prototype, sites)
            row, seconds = candidate_fields(self.prototype, reference, sites, energy, shift, None, True), 0.0
        else:
            started = now()
            crystals = save_crystals(
                self.prototype, [sites], lambda elements: self.engine(elements, "screening")
            )
            (row,) = load_rows(
                run_flow(
                    ValidateMaker(labeller=self.labeller(retry)).make(crystals, self.frozen["reference"])
                )
            )
            (crystal,) = load_crystals(crystals)
            cores = crystal.engine.cores or usable_cores()
            if row["status"] == "failed":
                failed = store.collection(Label).find(
                    {
                        "formula": crystal.document["formula"],
                        "method": crystal.formation.method,
                        "status": "failed",
                        "created": {"$gte": started},
                    }
                )
                seconds = sum(label.get("seconds", 0.0) for label in failed) * cores
                return Outcome(None, False, seconds, row["failure"].split(": ")[1], row["failure"])
            label = crystal.formation.label
            seconds = store.load(Label, label).seconds * cores
        return Outcome(label, row.get("e_above_hull", np.inf) <= self.settings.screen.max_hull, seconds)
