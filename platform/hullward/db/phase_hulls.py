"""What the database holds of one chemical system, on one energy scale: reference, labels and predictions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hullward.crystals.formulas import parse_elements, parse_formula, reduced_formula
from hullward.crystals.prototypes import spaces
from hullward.db import store
from hullward.db.calculations import find_method, is_coarse, scale_of
from hullward.db.phase_labels import label_entries, labelling_methods, reached
from hullward.db.references import NONE, find_reference
from hullward.errors import InputError, ScaleError
from hullward.progress import log
from hullward.schemas import Method, Screen
from hullward.thermo.entries import PREDICTION, Entry
from hullward.thermo.references import BUNDLED
from hullward.thermo.scales import MP_2020, MP_UNCORRECTED, PBE, conversion, parse_scale
from hullward.thermo.systems import SystemHull, check_system

if TYPE_CHECKING:
    from pymatgen.analysis.phase_diagram import PhaseDiagram


@dataclass(frozen=True)
class Gathered:
    """`notes` says what was left out, and why."""

    hull: SystemHull
    scale: str
    credits: list[str]
    notes: list[str]


def phase_diagram(
    system: str | Iterable[str],
    reference: str = BUNDLED,
    methods: Sequence[str] = (),
    screen: str | None = None,
    predictions: bool = True,
    labels: bool = True,
    scale: str | None = None,
) -> "PhaseDiagram":
    """pymatgen's phase diagram of what `hullward hull` draws. Each entry's `attribute` gives its origin."""
    return gather(parse_elements(system), reference, methods, screen, predictions, labels, scale).hull.diagram


def gather(
    elements: Sequence[str],
    reference: str = BUNDLED,
    methods: Sequence[str] = (),
    screen: str | None = None,
    predictions: bool = True,
    labels: bool = True,
    scale: str | None = None,
) -> Gathered:
    """A method or screen that was asked for must reach the scale. Any other that does not is left out.

    So is a coarse method that was not asked for.
    `scale` says what the named methods are on, for those that have only a scale of their own.
    """
    check_system(elements)
    named = [find_method(name) for name in ([methods] if isinstance(methods, str) else methods)]
    if (named and not labels) or (screen and not predictions):
        raise InputError("--method cannot go with --no-labels, nor --screen with --no-predictions")
    if scale and not named:
        raise InputError("--scale says what a method's labels are on, so it needs --method")
    found = labelling_methods(elements) if labels and not named else []
    chosen = named or [method for method in found if not is_coarse(method)]
    notes = [
        f"The labels of {method.name} are left out: its settings are too coarse for a hull. "
        f"Label those crystals with another preset, or add --method {method.name}"
        for method in filter(is_coarse, found)
    ]
    _declare_scale(chosen, scale)
    entries, credits, scale = _start(elements, reference, chosen, named or found)
    for method in chosen:
        try:
            own = label_entries(elements, method, scale, notes, asked=bool(named))
        except InputError as error:
            if named:
                raise
            notes.append(f"The labels of {method.name} are left out: {error}")
            continue
        entries += own
        credits += [method.credit] if own and method.credit else []
    if reference.lower() == NONE:
        notes += _alone(elements, entries, scale)
    if screen or (predictions and store.collection(Screen).find_one({}, ["_id"])):
        # A model's guess must not displace a computed energy.
        computed = {reduced_formula(parse_formula(entry.formula)) for entry in entries}
        try:
            entries += (e for e in _predictions(elements, screen, scale, notes) if e.formula not in computed)
        except ScaleError as error:
            if screen:
                raise
            notes.append(f"The last screen's predictions are left out: {error}")
    if offset := [e.formula for e in entries if e.source == BUNDLED and "Mg149" in e.formula]:
        notes.append(
            f"{BUNDLED} has {' and '.join(offset)} as published, too low beside its pure magnesium. Quote "
            "neither their stability nor the chemical potentials that they fix"
        )
    return _gathered(elements, entries, scale, credits, notes)


def method_hull(elements: Sequence[str], name: str, scale: str) -> Gathered:
    """The hull of one method's labels alone: on `scale` if they reach it, else on their own."""
    method = find_method(name)
    method.scale = scale_of(method)
    try:
        conversion(method.scale, scale)
    except ScaleError:
        scale = method.scale
    notes: list[str] = []
    entries = label_entries(elements, method, scale, notes, asked=True)
    notes += _alone(elements, entries, scale)
    return _gathered(elements, entries, scale, [method.credit] if method.credit else [], notes)


def _gathered(
    elements: Sequence[str], entries: list[Entry], scale: str, credits: list[str], notes: list[str]
) -> Gathered:
    for note in notes:
        log.warning("%s", note)
    return Gathered(SystemHull(elements, entries), scale, credits, notes)


def _declare_scale(methods: list[Method], declared: str | None) -> None:
    """Put the methods that have only a scale of their own on the declared one."""
    own = [method for method in methods if method.scale == method.name]
    for method in methods:
        method.scale = scale_of(method)
    if not declared:
        return
    for method in own:
        method.scale = parse_scale(declared)
    if all(parse_scale(method.scale) != parse_scale(declared) for method in methods):
        raise ScaleError(
            f"{methods[0].name} is on the scale {methods[0].scale!r}, which --scale cannot change"
        )


def _alone(elements: Sequence[str], entries: list[Entry], scale: str) -> list[str]:
    """What a hull with no reference cannot say."""
    notes, held = [], {symbol for entry in entries for symbol in parse_formula(entry.formula)}
    if lacking := [symbol for symbol in elements if symbol not in held]:
        notes.append(f"No label holds {', '.join(lacking)}, so the labels' hull says nothing about that part")
    if scale == MP_UNCORRECTED and not conversion(PBE, MP_2020).reaches(held):
        notes.append(
            f"On the scale {scale}, energies with and without +U do not compare. "
            f"Use a reference on the scale {MP_2020}, which corrects them"
        )
    return notes


def _start(
    elements: Sequence[str], reference: str, methods: list[Method], stored: list[Method]
) -> tuple[list[Entry], list[str], str]:
    """The reference's entries, its credit and the scale of the hull. `methods` are some of the `stored`."""
    if reference.lower() == NONE:
        scales = {method.scale for method in methods}
        if len(scales) != 1:
            known = ", ".join(method.name + " (coarse)" * is_coarse(method) for method in stored) or "none"
            raise ScaleError(
                f"with no reference, choose labels of one scale with --method. Here are: {known}"
            )
        return [], [], scales.pop()
    table = find_reference(reference)
    entries = table.within(elements)
    for symbol in sorted(set(elements) - {s for entry in entries for s in parse_formula(entry.formula)}):
        if not any(symbol in formula and symbol in parse_formula(formula) for formula in table.phases):
            raise InputError(
                f"the reference {table.name} holds nothing of {symbol}, so it cannot say what is stable. "
                f"Choose another, or --reference {NONE} for your own labels alone"
            )
    return entries or [Entry(elements[0], 0.0, source=table.name)], [table.credit], table.scale


def _predictions(elements: Sequence[str], screen: str | None, scale: str, notes: list[str]) -> list[Entry]:
    """The lowest filling of each composition that the screen searched, listed or not."""
    from hullward.db.screens import ScreenView, find_screen, screen_prototype

    view = ScreenView(find_screen(screen))
    prototype = screen_prototype(view.screen)
    axes = [[symbol for symbol in axis if symbol in elements] for axis in view.axes]
    if not all(axes) or not spaces.all_different(axes).any():
        return []
    shift = conversion(view.scale, scale)
    # A model without the site symmetry gives one crystal several energies, and the screen takes the lowest.
    distinct = spaces.one_per_crystal(prototype, axes, view.model.predict_all(axes))
    fillings, shifts = (
        spaces.fillings(axes, np.flatnonzero(distinct)),
        shift.of_space(prototype, axes)[distinct],
    )
    means, deviations = view.predict(fillings)
    entries = [
        Entry(
            reduced_formula(prototype.amounts(sites)),
            float(means[index] + shifts[index]),
            PREDICTION,
            f"screen {view.screen.id[:8]}",
            prototype.formula(sites),
            uncertainty=None if deviations is None else float(deviations[index]),
        )
        for index, sites in enumerate(fillings.tolist())
    ]
    ordered = sorted(reached(entries, scale, notes), key=lambda e: -e.e_form)
    return list({entry.formula: entry for entry in ordered}.values())
