"""What the database holds of one chemical system, on one energy scale: reference, labels and predictions."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from hullward.crystals.formulas import parse_elements, parse_formula, reduced_formula
from hullward.crystals.prototypes import spaces
from hullward.db import store
from hullward.db.calculations import find_method, is_coarse, scale_of
from hullward.db.entries import check_method, is_force_field, label_entries, labelling_methods, retracted
from hullward.db.references import NONE, find_reference
from hullward.errors import InputError, ScaleError
from hullward.progress import log
from hullward.schemas import Method, Screen
from hullward.thermo.entries import Entry, lowest_entries
from hullward.thermo.hull import Hull
from hullward.thermo.references import BUNDLED, ReferenceTable
from hullward.thermo.scales import conversion, own_scale, parse_scale, sources
from hullward.thermo.sections import Section, check_system

if TYPE_CHECKING:
    from pymatgen.analysis.phase_diagram import PhaseDiagram


def phase_diagram(system: str | Iterable[str], *choices: Any, **named: Any) -> "PhaseDiagram":
    """pymatgen's phase diagram of what `hullward hull` draws. The further arguments are those of `gather`."""
    return gather(parse_elements(system), *choices, **named).phase_diagram()


def gather(
    elements: Sequence[str],
    reference: str = BUNDLED,
    methods: Sequence[str] = (),
    screen: str | None = None,
    predictions: bool = True,
    labels: bool = True,
    scale: str | None = None,
) -> Section:
    """The hull of one chemical system. Its notes say what was left out, and why.

    A method or screen that cannot be trusted on the reference's scale is left out, or is an error if named.

    Args:
        elements: The system.
        reference: Its name or id, or `none` for labels alone.
        methods: The methods whose labels count. By default all do, except force fields and coarse DFT.
        screen: The id of the screen whose predictions count. By default it is the last.
        predictions: Whether any do.
        labels: Whether any labels do.
        scale: What the named methods are on, for those that have only a scale of their own.
    """
    check_system(elements)
    named = [find_method(name) for name in ([methods] if isinstance(methods, str) else methods)]
    if (named and not labels) or (screen and not predictions):
        raise InputError(
            "a method cannot be named for a hull without labels, nor a screen without predictions"
        )
    if scale and not named:
        raise InputError("a scale says what a method's labels are on, so it needs the option `method`")
    _declare_scale(named, scale)
    found = labelling_methods(elements) if labels and not named else []
    table, gone = None if reference.lower() == NONE else find_reference(reference), retracted()
    found = [method for method in found if method.id not in gone]
    # With no reference there is no DFT for a force field to pass for, unless some is stored.
    apart = {
        m.id: why for m in found if (why := _kept_apart(m, table is None and all(map(is_force_field, found))))
    }
    notes = [f"The labels of {m.name} are left out: {apart[m.id]}" for m in found if m.id in apart]
    chosen = named or [method for method in found if method.id not in apart]
    entries, credits, scale = _start(elements, table, chosen, named or found)
    for method in chosen:
        try:
            own = label_entries(elements, method, scale, notes, asked=bool(named))
            check_method(method, table, own)
        except InputError as error:
            if named:
                raise
            notes.append(f"The labels of {method.name} are left out: {error}")
            continue
        entries += own
        credits += [method.credit] if own and method.credit else []
    if table is None:
        notes += _alone(elements, entries)
    if predictions:
        # A model's guess must not displace a computed energy.
        computed = {reduced_formula(parse_formula(entry.formula)) for entry in entries}
        try:
            entries += (
                e for e in _predictions(elements, screen, table, scale, notes) if e.formula not in computed
            )
        except InputError as error:
            if screen:
                raise
            notes.append(f"No predictions are included: {error}")
    return _section(elements, entries, scale, credits, notes)


def method_hull(elements: Sequence[str], name: str, scale: str) -> Section:
    """The hull of one method's labels alone: on `scale` if they reach it, else on their own."""
    method = find_method(name)
    method.scale = scale_of(method, elements)
    scale = scale if method.scale in sources(scale) else own_scale(method.scale, elements)
    notes: list[str] = []
    entries = label_entries(elements, method, scale, notes, asked=True)
    notes += _alone(elements, entries)
    return _section(elements, entries, scale, [method.credit] if method.credit else [], notes)


def _section(
    elements: Sequence[str], entries: list[Entry], scale: str, credits: list[str], notes: list[str]
) -> Section:
    for note in notes:
        log.warning("%s", note)
    return Section(Hull(entries, scale, credits, notes), elements)


def _kept_apart(method: Method, force_fields: bool) -> str | None:
    """Why a method's labels enter a hull only if it is named."""
    if is_coarse(method):
        return f"its settings are too coarse. Use another preset, or add the option `method` {method.name}"
    if is_force_field(method) and not force_fields:
        return f"they are a force field's, not DFT. To include them, add the option `method` {method.name}"
    return None


def _declare_scale(methods: list[Method], declared: str | None) -> None:
    """Put the methods that have only a scale of their own on the declared one."""
    if not declared:
        return
    for method in methods:
        if method.scale == method.name:
            method.scale = parse_scale(declared)
    if all(parse_scale(method.scale) != parse_scale(declared) for method in methods):
        raise ScaleError(f"{methods[0].name} is on the scale {methods[0].scale!r}, which you cannot change")


def _alone(elements: Sequence[str], entries: list[Entry]) -> list[str]:
    """What a hull with no reference cannot say."""
    held = {symbol for entry in entries for symbol in parse_formula(entry.formula)}
    lacking = ", ".join(symbol for symbol in elements if symbol not in held)
    return [f"No label holds {lacking}, so the labels' hull says nothing about that part"] if lacking else []


def _start(
    elements: Sequence[str], table: ReferenceTable | None, methods: list[Method], stored: list[Method]
) -> tuple[list[Entry], list[str], str]:
    """The reference's entries, its credit and the scale of the hull. `methods` are some of the `stored`."""
    if table is None:
        for method in methods:
            method.scale = scale_of(method, elements)
        scales = {method.scale for method in methods}
        if len(scales) != 1:
            known = ", ".join(method.name + " (coarse)" * is_coarse(method) for method in stored) or "none"
            raise ScaleError(
                f"with no reference, choose labels of one scale with the option `method`. Here are: {known}"
            )
        return [], [], own_scale(scales.pop(), elements)
    entries = table.within(elements)
    for symbol in sorted(set(elements) - {s for entry in entries for s in parse_formula(entry.formula)}):
        if not any(symbol in formula and symbol in parse_formula(formula) for formula in table.phases):
            raise InputError(
                f"the reference {table.name} holds nothing of {symbol}, so it cannot say what is stable. "
                f"Choose another, or the reference {NONE!r} for your own labels alone"
            )
    return entries or [Entry(elements[0], 0.0, source=table.name)], [table.credit], table.scale


def _predictions(
    elements: Sequence[str], screen: str | None, table: ReferenceTable | None, scale: str, notes: list[str]
) -> list[Entry]:
    """The lowest filling of each composition, by this screen or else the last, if there is one."""
    if not store.collection(Screen).find_one({}, ["_id"]) and not screen:
        return []
    # Slow to import, and most hulls need no model.
    from hullward.db.screens import ScreenView, find_screen, last_screen
    from hullward.screening.predicted import predicted_entries
    from hullward.screening.tables import check_scale

    if not (screen := screen or last_screen()):
        return []
    view = ScreenView(find_screen(screen))
    axes = [[symbol for symbol in axis if symbol in elements] for axis in view.axes]
    if not all(axes) or not spaces.all_different(axes).any():
        return []
    training, source = view.training, f"screen {view.screen.id[:8]}"
    for method in training.labels_by_method:
        check_method(store.load(Method, method), None)
    entries = predicted_entries(view.model, training.prototype, axes, conversion(view.scale, scale), source)
    if table:
        name = f"the training set of {source}"
        check_scale(name, training.prototype, list(training.by_sites.items()), view.scale, table)
    return lowest_entries(entries, scale, notes)
