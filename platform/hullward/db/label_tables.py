"""Tables of formation energies: the named sets, and users' own files."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hullward.crystals.formulas import is_list, parse_formula, reduced_formula
from hullward.crystals.prototypes.prototype import Prototype, get_prototype
from hullward.errors import InputError, ProgramError, ScaleError
from hullward.io.tables import Table, parse_number, read_table
from hullward.settings import load_settings
from hullward.thermo.scales import PBE, parse_scale

MAX_ENERGY = 20.0  # eV/atom; the most extreme crystals known lie within ±6
STARTER = "starter"
STARTER_FILE = Path(__file__).parent / "data" / "starter.csv"

FABER_URL = (
    "https://raw.githubusercontent.com/CompRhys/roost/553aeb3883508e26bf1972faaed23fba8a5d8907/data/datasets/"
)
FABER_CREDIT = (
    "F. A. Faber, A. Lindmaa, O. A. von Lilienfeld and R. Armiento, Phys. Rev. Lett. 117, 135502 (2016): "
    "VASP, PBE."
)
FABER_FILES = {
    "faber2016": ("elpasolite.csv", "8bbf14ff0f06d185273aa7dc73895a5b3b1b5b47c4e5b952d269c4ffb43e27d1"),
    "faber2016-iii-vi": (
        "elpasolite-IIItoVI.csv",
        "4a672026174b67ac43ea5ed53686dda7d3ee715db72f4afa7dffce8de1b92e39",
    ),
}
NAMED_SETS = (STARTER, *FABER_FILES)

_ALIASES = {
    "composition": "formula",
    "chemical formula": "formula",
    "formula_pretty": "formula",
    "formation energy": "e_form",
    "formation_energy_per_atom": "e_form",
    **{title.format(site): site for site in "ABCDE" for title in ("site {}", "{} site")},
}


@dataclass(frozen=True)
class LabelTable:
    """`rows` holds the element on each site, and the formation energy on `scale` in eV/atom."""

    name: str
    prototype: Prototype
    scale: str
    rows: list[tuple[tuple[str, ...], float]]
    credit: str | None = None
    details: dict[str, Any] = field(default_factory=dict)


def read_labels(source: str | Path, prototype: Prototype, scale: str | None = None) -> LabelTable:
    """A named set, or a CSV or Excel file, which needs a `scale`. Every row is checked."""
    name = str(source).lower()
    if name not in NAMED_SETS:
        if not Path(source).is_file():
            raise InputError(
                f"the labels {str(source)!r} are neither a file nor one of: {', '.join(NAMED_SETS)}"
            )
        if not scale:
            raise ScaleError(
                f"say which energy scale {source} is on: --scale pbe for plain PBE formation energies, or "
                "--scale mp-2019 for ones with the Materials Project's corrections of 2019"
            )
        return LabelTable(
            Path(source).name, prototype, parse_scale(scale), _rows(Path(source), prototype, _ALIASES)
        )

    if scale and parse_scale(scale) != PBE:
        raise ScaleError(f"the {name} labels are on the scale {PBE!r}, not {scale!r}")
    if prototype != get_prototype("elpasolite"):
        raise InputError(f"the {name} labels are elpasolites, not {prototype.name}")
    if name == STARTER:
        details = json.loads(STARTER_FILE.with_suffix(".json").read_text())
        credit = "Computed by hullward with Quantum ESPRESSO (PBE, SSSP)."
        return LabelTable(name, prototype, PBE, _rows(STARTER_FILE, prototype, {}), credit, details)
    rows = _rows(_download(*FABER_FILES[name]), prototype, {"Composition": "formula", "Energy": "e_form"})
    return LabelTable(name, prototype, PBE, rows, FABER_CREDIT)


def read_compositions(path: Path, prototype: Prototype) -> list[str]:
    """The reduced formulas in a table that has a column of formulas or a column per site."""

    def composition(row: dict[str, str]) -> str:
        formula = row.get("formula") or row.get(prototype.pattern)
        if formula and not is_list(formula):
            return reduced_formula(parse_formula(formula))
        return reduced_formula(prototype.amounts(_sites(row, prototype)))

    return sorted(set(_crystal_table(path, prototype, _ALIASES).parse(composition)))


def read_phases(path: Path) -> dict[str, float]:
    """The lowest `e_form` of each composition in a table with any formulas."""
    table = _with_energies(read_table(path, [["formula", "e_form"]], _ALIASES))
    rows = table.parse(lambda row: (_energy(row), reduced_formula(parse_formula(row["formula"]))))
    return {formula: energy for energy, formula in sorted(rows, reverse=True)}


def _rows(path: Path, prototype: Prototype, aliases: dict[str, str]) -> list[tuple[tuple[str, ...], float]]:
    table = _with_energies(_crystal_table(path, prototype, aliases, "e_form"))
    return table.parse(lambda row: (_sites(row, prototype), _energy(row)))


def _crystal_table(path: Path, prototype: Prototype, aliases: dict[str, str], *others: str) -> Table:
    """A table that names its crystals by formula, by formula in site order, or by site."""
    namings = (["formula"], [prototype.pattern], prototype.sites)
    table = read_table(path, [[*naming, *others] for naming in namings], aliases)
    if "A" not in table.columns:
        return table
    if table.columns.keys() & {"formula", prototype.pattern}.difference(prototype.sites):
        # Beside a formula, columns a, b and c that hold no letters are the cell's lengths.
        place = table.columns["A"]
        if not any(cell[:1].isalpha() for _, cells in table.rows for cell in cells[place : place + 1]):
            return replace(
                table, columns={c: i for c, i in table.columns.items() if c not in prototype.sites}
            )
    elif surplus := "ABCDE"[len(prototype.sites) :][:1]:
        title = table.header[table.columns["A"]].translate(str.maketrans("Aa", surplus + surplus.lower()))
        if title in table.header:
            raise InputError(f"{table.name} has a column {title}, but {prototype.name} has no such site")
    return table


def _with_energies(table: Table) -> Table:
    """The table, unless its header gives the energies in another unit."""
    title = table.header[table.columns["e_form"]]
    unit = re.sub(r"^[^(\[]*|[^A-Za-z]", "", title)
    if unit and not re.fullmatch(r"(in)?ev(per)?at(om)?", unit.lower()):
        raise InputError(f"{table.name}: the column {title!r} must be in eV/atom")
    return table


def _sites(row: dict[str, str], prototype: Prototype) -> tuple[str, ...]:
    """From the columns that the row fills, which must agree."""
    formula, symbols = row.get("formula", ""), [row.get(site, "") for site in prototype.sites]
    found = [prototype.fill(symbols)] if any(symbols) else []
    if ordered := row.get(prototype.pattern):
        found.append(prototype.assign(ordered, ordered=True))
    if not found or is_list(formula):
        found.append(prototype.assign(formula))
    elif formula and reduced_formula(parse_formula(formula)) != reduced_formula(prototype.amounts(found[0])):
        raise InputError(f"the formula {formula!r} and the sites ({prototype.formula(found[0])}) disagree")
    if found[1:] and len(set(map(prototype.canonical, found))) > 1:
        raise InputError(f"its columns disagree: {' and '.join(map(prototype.formula, found))}")
    return found[0]


def _energy(row: dict[str, str]) -> float:
    try:
        energy = parse_number(re.sub(r"\s*eV/atom$", "", row["e_form"]))
    except InputError as error:
        raise InputError(f"e_form: {error}") from None
    if abs(energy) > MAX_ENERGY:
        raise InputError(
            f"e_form is {energy:g}, beyond ±{MAX_ENERGY:g}. It must be a formation energy in eV/atom"
        )
    return energy


def _download(name: str, sha256: str) -> Path:
    """The checked file in the data folder, fetched if it is not there."""
    import pooch

    folder = load_settings().data
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(FABER_URL + name, f"sha256:{sha256}", fname=name, path=folder))
    except (OSError, ValueError) as error:
        cause = (
            "the download has the wrong content" if isinstance(error, ValueError) else "the download failed"
        )
        present = f"{folder / name} is not the published file, and " if (folder / name).exists() else ""
        raise ProgramError(
            f"{present}{cause} ({type(error).__name__}). Fetch {FABER_URL + name} (SHA-256 {sha256}) "
            f"and put it at {folder / name}, or set HULLWARD_DATA to a folder that holds it"
        ) from None
