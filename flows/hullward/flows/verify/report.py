"""The files that a verification leaves."""

import json
from pathlib import Path
from typing import Any

from hullward.db.assyst import load_plain
from hullward.engines import Engine, load_engine
from hullward.files import write_atomically
from hullward.flows.verify.subjects import load_subject
from hullward.flows.verify.summary import QUANTITIES, error_of, summarise
from hullward.io.tables import write_table

_COLUMNS = (
    *("part", "quantity", "name", "reference", "potential", "unit", "error", "error_unit"),
    *("grade", "passed", "note", "failure"),
)


def describe(engine: Engine) -> dict[str, Any]:
    """An engine's name for people, and whether it only stands in for DFT."""
    spec = engine.spec
    source = spec.get("calculator") or " ".join(Path(file).name for file in spec.get("files", ()))
    return {
        "name": f"{engine.name} {source}".strip(),
        "stand_in": engine.scale is None,
        "method": engine.method,
    }


def remove_verification(out: Path) -> None:
    """What an earlier verification left would pass for this potential's."""
    from hullward.plots.verification import FIGURES

    for name in ("verification.csv", *(f"{figure}.png" for figure in FIGURES)):
        (out / name).unlink(missing_ok=True)


def load_verification(name: str) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The summary, and each part's `rows` and `grades`."""
    results = load_plain(name)
    bench, parts = (
        load_plain(results["bench"]),
        {part: load_plain(key) for part, key in results["parts"].items()},
    )
    summary = {
        "potential": load_subject(bench["subject"]).name,
        "engine": describe(load_engine(bench["engine"])),
        "elements": bench["elements"],
        "scope": bench["scope"],
        "phases": [phase["name"] for phase in bench["relaxed"]],
        "phases_left_out": bench["left_out"],
        **summarise(parts),
    }
    return summary, parts


def write_verification(name: str, out: Path) -> dict[str, Any]:
    """Write `verification.csv` and the figures. Returns what the template `verification.html` shows."""
    from hullward.plots.style import to_png
    from hullward.plots.verification import figures

    summary, parts = load_verification(name)
    rows = [
        {"part": part, **row, "error": error_of(row)}
        for part, found in parts.items()
        for row in found["rows"]
    ]
    for row in rows:
        if quantity := QUANTITIES.get(row["quantity"]):
            row |= {"unit": quantity.unit, "error_unit": quantity.error_unit}
    scalars = [
        {key: None if isinstance(row.get(key), list) else row.get(key) for key in _COLUMNS} for row in rows
    ]
    remove_verification(out)
    write_table(out / "verification.csv", scalars, _COLUMNS)
    grades = {part: found["grades"] for part, found in parts.items() if found["grades"]}
    images = {key: to_png(figure) for key, figure in figures(summary["elements"], rows, grades)}
    for key, content in images.items():
        write_atomically(out / f"{key}.png", content)
    return {"summary": summary, "rows": scalars, "figures": images}


def write_report(name: str, out: Path) -> dict[str, Any]:
    """Also `report.html` and `summary.json`. Returns the summary."""
    from hullward.plots.page import render_page

    shown = write_verification(name, out)
    write_atomically(out / "summary.json", json.dumps(shown["summary"], indent=2) + "\n")
    write_atomically(out / "report.html", render_page("verify.html", v=shown))
    return dict(shown["summary"])
