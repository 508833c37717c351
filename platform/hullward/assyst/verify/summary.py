"""A verification's errors beside those of the paper, and what the potential is fit for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Row = dict[str, Any]


class Quantity(NamedTuple):
    """Rows are in `unit`, and errors in `error_unit`; "%" is relative to the reference."""

    title: str
    unit: str
    error_unit: str
    paper: str = ""

    def error(self, reference: Any, potential: Any) -> float:
        """The potential's value less the reference, in the error's unit; for arrays, the mean magnitude."""
        difference, unit = np.subtract(potential, reference), self.error_unit
        if difference.ndim:
            return float(np.abs(difference).mean())
        return float(difference * (100 / abs(reference) if unit == "%" else 1000 if unit[:3] == "meV" else 1))


QUANTITIES = {
    "energy": Quantity("Total energy E₀", "eV/atom", "meV/atom"),
    "height": Quantity("Height above the hull", "eV/atom", "meV/atom"),
    "lattice constant": Quantity("Lattice constant a", "Å", "%", "under 1"),
    "volume": Quantity("Volume V", "Å³/atom", "%", "under 1"),
    "bulk modulus": Quantity("Bulk modulus B", "GPa", "%"),
    "pressure derivative": Quantity("Pressure derivative B′", "", ""),
    "curve": Quantity("Energy–volume curves", "eV/atom", "meV/atom"),
    "formation energy": Quantity("Formation energies", "eV/atom", "meV/atom"),
    "phonons": Quantity("Phonon frequencies", "THz", "THz"),
    "elastic constant": Quantity("Elastic constants Cij", "GPa", "GPa"),
    "shear modulus": Quantity("Shear modulus G", "GPa", "%"),
    "point defect": Quantity("Point defects", "eV", "meV", "146"),
    "surface": Quantity("Surfaces", "eV/Å²", "meV/Å²", "4"),
    "boundary": Quantity("Grain boundaries", "eV/Å²", "meV/Å²", "0.9"),
    "stacking fault": Quantity("Stacking faults", "eV/Å²", "meV/Å²"),
    "solution": Quantity("Solid solutions (SQS)", "eV/atom", "meV/atom", "5 to 10"),
    "dimer force": Quantity("Forces on squeezed dimers", "eV/Å", "eV/Å"),
}
# These parts go where no training set does, so the paper's count of grades leaves them out.
_BEYOND_THE_TEST_SET = ("repulsion", "dynamics")

# For each use, the largest mean error that it allows in each quantity. None marks a check to pass.
USES: dict[str, dict[str, float | None]] = {
    "Lattice constants and moduli": {"lattice constant": 1, "volume": 3, "bulk modulus": 10},
    "Phase stability": {"height": 10, "formation energy": 10},
    "Vibrations": {"phonons": 0.3},
    "Elastic shear": {"shear modulus": 15},
    "Point defects": {"point defect": 150},
    "Surfaces and boundaries": {"surface": 4, "boundary": 4},
    "Stacking faults": {"stacking fault": 1},
    "Solid solutions": {"solution": 10},
    "Molecular dynamics": {"repulsion": None, "dynamics": None, "phonons": 0.3},
}
_OF_ALLOYS = ("formation energy", "solution")


def summarise(parts: Mapping[str, Mapping[str, Any]], elements: Sequence[str]) -> dict[str, Any]:
    """The mean and largest errors by quantity, the checks, the grades, and a verdict for each use.

    Each of `parts` has its `rows`, its `grades`, its number of `structures`, and what it `skipped`.
    """
    rows = defaultdict(list)
    for part in parts.values():
        for row in part["rows"]:
            rows[row["quantity"]].append(row)
    errors = {}
    for name, quantity in QUANTITIES.items():
        if rows[name]:
            sizes = [abs(row["error"]) for row in rows[name] if "error" in row]
            errors[name] = {
                "title": quantity.title,
                "unit": quantity.error_unit,
                "compared": len(sizes),
                "failed": len(rows[name]) - len(sizes),
                "mae": float(np.mean(sizes)) if sizes else None,
                "max": max(sizes, default=None),
                "paper": quantity.paper,
            }
    grades = {name: part["grades"] for name, part in parts.items()}
    grades["test set"] = [
        g for name, found in grades.items() if name not in _BEYOND_THE_TEST_SET for g in found
    ]
    return {
        "structures": sum(part["structures"] for part in parts.values()),
        "errors": errors,
        "uses": list(_verdicts(rows, errors, len(elements) > 1)),
        "checks": {
            name: {"run": len(rows[name]), "passed": sum(row["passed"] for row in rows[name])}
            for name in _BEYOND_THE_TEST_SET
            if rows[name]
        },
        "grades": {name: _spread(found) for name, found in grades.items() if found},
        "over_the_cap": {name: part["skipped"] for name, part in parts.items() if part["skipped"]},
    }


def _verdicts(
    rows: Mapping[str, list[Row]], errors: Mapping[str, Any], alloy: bool
) -> Iterator[dict[str, str]]:
    for use, limits in USES.items():
        found = [
            _judged(name, limit, rows[name], errors.get(name))
            for name, limit in limits.items()
            if alloy or name not in _OF_ALLOYS
        ]
        passed = {ok for ok, _ in found}
        if False in passed:
            verdict = "not fit"
        else:
            verdict = "not tested" if True not in passed else "partly tested" if None in passed else "fit"
        if found:
            yield {"use": use, "verdict": verdict, "reason": "; ".join(reason for _, reason in found)}


def _judged(name: str, limit: float | None, rows: list[Row], error: Any) -> tuple[bool | None, str]:
    """Whether a quantity is good enough, or None if that is not known, and why."""
    if lost := sum(row.get("failure", "").startswith("potential") for row in rows):
        return False, f"{name}: the potential failed in {lost} of {len(rows)} cases"
    if limit is None and rows:
        passed = sum(row["passed"] for row in rows)
        return passed == len(rows), f"{name}: {passed} of {len(rows)} checks passed"
    if not error or error["mae"] is None:
        return None, f"{name}: {'the engine failed' if rows else 'not run'}"
    return error["mae"] <= limit, f"{name}: {error['mae']:,.2f} {error['unit']} (limit {limit:g})"


def _spread(grades: Sequence[float]) -> dict[str, float]:
    values = np.array(grades)
    above = {f"above_{limit}": float((values > limit).mean()) for limit in (1, 2)}
    return {"structures": len(values), **above, "max": float(values.max())}


def as_text(summary: Mapping[str, Any]) -> str:
    """The summary for a terminal."""
    lines = [f"{'Quantity':<28}{'Cases':>6}{'MAE':>10}  {'Unit':<10}{'Paper':<9}Failed"]
    for error in summary["errors"].values():
        mae = "" if error["mae"] is None else f"{error['mae']:,.2f}"
        line = "{title:<28}{compared:>6}{0:>10}  {unit:<10}{paper:<9}".format(mae, **error)
        lines.append(f"{line}{error['failed'] or ''}".rstrip())
    lines += (
        f"{name.capitalize()}: {c['passed']} of {c['run']} passed" for name, c in summary["checks"].items()
    )
    if grades := summary["grades"].get("test set"):
        lines.append(
            f"Grades above 1: {grades['above_1']:.1%} (paper: under 5%); the highest is {grades['max']:.3g}"
        )
    lines += (f"Left out {name}: {reason}" for name, reason in summary["phases_left_out"].items())
    lines += (f"Over the cap in {part}: {len(names)}" for part, names in summary["over_the_cap"].items())
    for verdict in ("fit", "not fit", "partly tested", "not tested"):
        if uses := [use["use"].lower() for use in summary["uses"] if use["verdict"] == verdict]:
            lines.append(f"{verdict.capitalize()} for: {'; '.join(uses)}")
    return "\n".join(lines)
