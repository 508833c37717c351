"""Holding a table of formation energies against the reference, before anything is learned from it."""

import math
from collections.abc import Sequence

from hullward.crystals.formulas import reduced_formula
from hullward.crystals.prototypes.prototype import Prototype
from hullward.errors import ScaleError
from hullward.progress import log
from hullward.thermo import agreement
from hullward.thermo.entries import LABEL, Entry
from hullward.thermo.references import ReferenceTable
from hullward.thermo.scales import conversion

Rows = Sequence[tuple[tuple[str, ...], float]]


def check_scale(name: str, prototype: Prototype, rows: Rows, scale: str, reference: ReferenceTable) -> None:
    """Raise `ScaleError` unless the rows (sites, eV/atom) on `scale` agree with the reference."""
    shared, small = _shared(prototype, rows, reference)
    try:
        shift = conversion(scale, reference.scale).of_sites
        converted = (e._replace(e_form=e.e_form + shift(prototype, sites)) for sites, e in shared)
        checked = agreement.check(name, converted, small, advice=f"So it is not on the scale {scale!r}")
    except ScaleError as error:
        try:
            offer = agreement.fit_shifts((entry for _, entry in shared), small)
        except ScaleError as reason:
            raise ScaleError(f"{error}. No fit can mend that, as {reason}") from None
        raise ScaleError(f"{error}. The option `fit_shifts` would apply {offer}") from None
    if len(checked) < agreement.FEWEST:
        log.info("%s shares too few compounds with %s to check that it is on %r", name, reference.name, scale)


def shifted(prototype: Prototype, rows: Rows, reference: ReferenceTable) -> tuple[Rows, agreement.Shifts]:
    """The rows on the reference's scale, by fitted shifts. Those that lack a shift are left out."""
    shared, small = _shared(prototype, rows, reference)
    shifts = agreement.fit_shifts((entry for _, entry in shared), small)
    moved = ((sites, round(energy + shifts.of(prototype.formula(sites)), 6)) for sites, energy in rows)
    return [row for row in moved if not math.isnan(row[1])], shifts


def _shared(
    prototype: Prototype, rows: Rows, reference: ReferenceTable
) -> tuple[list[tuple[tuple[str, ...], Entry]], ReferenceTable]:
    """The rows whose composition the reference holds, and the part of it that their hull needs."""
    entries = ((s, Entry(reduced_formula(prototype.amounts(s)), energy, LABEL)) for s, energy in rows)
    shared = [(sites, entry) for sites, entry in entries if entry.formula in reference.phases]
    within = reference.within({symbol for sites, _ in shared for symbol in sites}) if shared else []
    return shared, ReferenceTable.of_entries(reference.name, reference.scale, reference.credit, within)
