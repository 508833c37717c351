"""CSV and Excel tables, read as people save them and written so that text stays text."""

import csv
import io
import itertools
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from python_calamine import CalamineError, CalamineWorkbook

from hullward.crystals.formulas import plain_text
from hullward.errors import InputError
from hullward.files import write_atomically
from hullward.unpacking import open_bytes

MAX_BYTES = 100 * 10**6
MAX_ROWS = 10**6
MAX_LINES = 5 * 10**6  # a quoted cell may have many
MAX_CELLS = 2 * 10**7  # from A1 to the last row and column of a sheet
HEADER_WITHIN = 50  # rows
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}

T = TypeVar("T")
Grid = Iterator[tuple[int, list[str]]]  # the row's number as its user sees it, and its cells


@dataclass(frozen=True)
class Table:
    """The rows under a header. `columns` gives the place of each column that was asked for and found."""

    name: str
    columns: dict[str, int]
    header: list[str]
    rows: list[tuple[int, list[str]]]

    def parse(self, parse_row: Callable[[dict[str, str]], T]) -> list[T]:
        """`parse_row` of every row. If any fail, one error names the file and the first few rows."""
        parsed, faults = [], []
        for number, cells in self.rows:
            try:
                if any(cells[len(self.header) :]):
                    raise InputError(
                        "a cell has no title above it. Add one, or put a decimal comma in quotes"
                    )
                parsed.append(
                    parse_row({n: cells[i] if i < len(cells) else "" for n, i in self.columns.items()})
                )
            except InputError as error:
                hint = ". Save the file as CSV in UTF-8" * ("\ufffd" in str(error))
                faults.append(f"{self.name}, row {number}: {error}{hint}")
                if len(faults) == 5:
                    break
        if faults:
            raise InputError("\n".join(faults))
        return parsed


class _Header(NamedTuple):
    """The row of a grid that comes nearest to a layout, and the rows below it."""

    name: str
    number: int
    cells: list[str]
    places: dict[str, list[int]]  # of the columns of every layout that it has in full
    lacking: list[str]
    below: Grid


def read_table(
    path: Path, layouts: Sequence[Sequence[str]], aliases: Mapping[str, str], optional: Sequence[str] = ()
) -> Table:
    """The table whose header has all the columns of one of `layouts`. `aliases` are other names for them.

    The file is a workbook, or CSV that may be compressed. `optional` columns are taken if they are there.
    """
    with open_bytes(path, MAX_BYTES) as file:
        content = file.read()
    is_workbook = path.suffix.lower() in WORKBOOKS
    headers = []
    for name, grid in _sheets(path) if is_workbook else _separations(path, content):
        if header := _header(name, grid, layouts, aliases):
            headers.append(header)
            if not header.lacking and not is_workbook:
                break
    found = [header for header in headers if not header.lacking]
    if not found:
        wanted = " or ".join(f"[{', '.join(layout)}]" for layout in layouts)
        message = f"{path} has no header row with the columns {wanted}"
        if near := min(headers, key=lambda header: len(header.lacking), default=None):
            titles = ", ".join(repr(cell[:40]) for cell in near.cells[:12] if cell)
            message += f". Row {near.number} has {titles}, but no {' or '.join(near.lacking)}"
        raise InputError(message)
    if len(found) > 1:
        names = "; ".join(header.name for header in found)
        raise InputError(f"more than one sheet holds such a table: {names}. Keep one")
    [header] = found
    further = {
        column: places for column in optional if len(places := _places(column, header.cells, aliases)) == 1
    }
    return _under(header._replace(places=further | header.places))


def _separations(path: Path, content: bytes) -> Iterator[tuple[str, Grid]]:
    """The file's cells under each separator; the header tells which is right."""
    # Unicode, as JSON's decoder reads it: UTF-8, or the UTF-16 of Excel's "Unicode text".
    text = content.decode(json.detect_encoding(content), "replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text table. Save it as CSV in UTF-8, or as .xlsx")
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InputError(f"{path} has more than the limit of {MAX_LINES:,} lines")
    lines = io.StringIO(text, newline="").readlines()

    def grid(separator: str) -> Grid:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        start = 1
        try:
            for cells in reader:
                if reader.line_num > start and _open_quote(lines[start - 1 : reader.line_num], separator):
                    raise InputError(f"{path}, row {start}: a quotation mark is not closed")
                # Under an empty title, a cell after a comma may be the decimals of the one before.
                while separator == "," and cells and not cells[-1].strip():
                    cells.pop()
                yield start, cells
                start = reader.line_num + 1
        except csv.Error:
            raise InputError(
                f"{path}, row {start}: a quotation mark is not closed, or a cell is longer than the limit "
                f"of {csv.field_size_limit():,} characters"
            ) from None

    # Under a wrong separator, a quoted cell of many lines would pass for an open quote.
    separators = sorted(",;\t|", key=lambda separator: separator not in next(iter(lines), ""))
    return ((str(path), grid(separator)) for separator in separators)


def _open_quote(lines: list[str], separator: str) -> bool:
    """Whether these lines are one row only because a stray quotation mark swallowed the later ones."""
    try:
        [cells] = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    except csv.Error:
        return True
    # Two stray marks in one column close each other, around the start of a row.
    ends = ((place, cell.splitlines()[1:][-1:]) for place, cell in enumerate(cells))
    return any(
        end.endswith(separator) and end.count(separator) == place for place, last in ends for end in last
    )


def _sheets(path: Path) -> Iterator[tuple[str, Grid]]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > 10 * MAX_BYTES:
                    raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES // 10**5} MB")
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                height, width = (last + 1 for last in sheet.end or (0, 0))
                if height * width > MAX_CELLS:
                    raise InputError(
                        f"{path}, sheet {name!r} reaches to row {height:,} and column {width:,}, past the "
                        f"limit of {MAX_CELLS:,} cells. Delete any stray cell there"
                    )
                rows = sheet.to_python(skip_empty_area=False)
                yield f"{path}, sheet {name!r}", enumerate(([str(cell) for cell in row] for row in rows), 1)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a workbook that can be read: {error}") from None


def _header(
    name: str, grid: Grid, layouts: Sequence[Sequence[str]], aliases: Mapping[str, str]
) -> _Header | None:
    """The first row that has a whole layout, or else the one that lacks least. None if none has a part."""
    rows = ((number, [plain_text(cell).strip() for cell in cells]) for number, cells in grid)
    partial = []
    for number, cells in itertools.islice(rows, HEADER_WITHIN):
        places = {column: _places(column, cells, aliases) for layout in layouts for column in layout}
        gaps = [[column for column in layout if not places[column]] for layout in layouts]
        whole = {c: places[c] for layout, gap in zip(layouts, gaps, strict=True) if not gap for c in layout}
        header = _Header(name, number, cells, whole, min(gaps, key=len), rows)
        if whole:
            return header
        if any(places.values()):
            partial.append(header)
    return min(partial, key=lambda header: len(header.lacking), default=None)


def _under(header: _Header) -> Table:
    if twice := next((column for column, found in header.places.items() if len(found) > 1), None):
        titles = " and ".join(repr(header.cells[place]) for place in header.places[twice])
        raise InputError(
            f"{header.name}, row {header.number}: more than one column could be {twice!r}: {titles}"
        )
    filled = (
        (number, cells)
        for number, cells in header.below
        if any(cells) and cells != header.cells and not cells[0].startswith("# ")
    )
    rows = list(itertools.islice(filled, MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{header.name} has more than the limit of {MAX_ROWS:,} rows")
    if not rows:
        raise InputError(f"{header.name} has no rows under its header")
    return Table(header.name, {name: found[0] for name, found in header.places.items()}, header.cells, rows)


def _places(column: str, header: list[str], aliases: Mapping[str, str]) -> list[int]:
    """Where the header names this column. An exact match wins: site `A` may stand beside the length `a`."""
    if column in header:
        return [i for i, cell in enumerate(header) if cell == column]

    def key(cell: str) -> str:
        return re.sub(r"[^a-z0-9]", "", re.sub(r"[(\[].*", "", cell.lower()))

    names = {key(name) for name, target in {column: column, **aliases}.items() if target == column}
    # A cell that holds a separator is a whole row, cut at the wrong one.
    found = [i for i, cell in enumerate(header) if key(cell) in names and not re.search("[;\t|]", cell)]
    # `Site A` wins over `a`.
    return [i for i in found if len(key(header[i])) > 1] or found


def parse_number(text: str) -> float:
    """A finite number, with a decimal point or comma, any kind of minus sign, and digits in threes."""
    plain = re.sub("[−–—‒‐]", "-", text).replace(",", ".").removeprefix("'")
    if " " in plain:
        plain = re.sub(r"(?<=[+-]) +|(?<=\d{3}) (?=\d)", "", plain)
    try:
        number = float(plain)
    except ValueError:
        raise InputError(f"{text[:40]!r} is not a number" if text else "the number is missing") from None
    if not math.isfinite(number) or "_" in plain:
        raise InputError(f"{text[:40]!r} is not a finite number")
    return number


def write_table(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> Path:
    """Write a CSV file. `None` and NaN are left empty, and no cell can run as a spreadsheet formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return "" if math.isnan(value) else repr(round(float(value), 6) + 0.0)
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
            return f"'{value}"
        return value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(column)) for column in columns] for row in rows)
    return write_atomically(path, text.getvalue())
