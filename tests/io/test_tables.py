import csv
import functools
import gzip
import hashlib
import http.server
import threading

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullward.crystals import get_prototype
from hullward.db import label_tables
from hullward.db.label_tables import read_labels
from hullward.errors import InputError, ProgramError
from hullward.io import tables
from hullward.io.energies import read_compositions, read_phases
from hullward.progress import log

ELPASOLITE = get_prototype("elpasolite")
CLEAN = [(("Al", "Na", "K", "F"), -3.2), (("Na", "N", "Cs", "Cl"), 0.125)]


def read(folder, content, prototype=ELPASOLITE):
    file = folder / "labels.csv"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(file, prototype, "pbe").rows


@pytest.mark.parametrize(
    "content",
    [
        "formula,e_form\nAlNaK2F6,-3.2\nNaNCs2Cl6,0.125\n",
        "\ufeffFormula;E_form (eV/atom)\r\nAlNaK₂F₆;−3,2\r\n\r\n;\r\nNaNCs2Cl6; 0,125 \r\n",
        "My runs, March\n\n A , B , C , D , e_form,\nAL, na, K, F, -3.2,\nNa,N,Cs,Cl,1.25E-1,",
        'note,composition,formation energy\n"two\nlines",K2AlNaF6,"-3,2"\n,Cs2NaNCl6,+.125',
        "A\tB\tC\tD\te_form\ta\tc\nAl\tNa\tK\tF\t-3.2\t8\t8\nNa\tN\tCs\tCl\t0.125\t9\t9\n".encode("utf-16"),
        "formula,e_form,a,b,c,d\nAlNaK2F6,–3.2,8,8,8,2\nNaNCs2Cl6,0.125 000,9,9,9,2\n",
        "A site;B site;C site;D site;a (Å);E_form;\nAl;Na;K;F;8;- 3,2;a note\nNa;N;Cs;Cl;9;0,125;\n",
        "formula,e_form\n,eV/atom\nAlNaK2F6,-3.2\nNaNCs2Cl6,0.125\n",
        "Formula (reduced);e_form\nAl–Na–K–F;-3,2\nNa-N-Cs-Cl;0,125\n",
        "sep=;\nformula;e_form;Gitter (Å)\nAlNaK2F6;-3,2;größer\nNaNCs2Cl6;0,125;\n".encode("cp1252"),
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == CLEAN


@given(
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.lists(st.floats(-6, 6), min_size=1, max_size=5),
)
def test_energies_survive_any_dialect(tmp_path_factory, separator, newline, encoding, energies):
    file = tmp_path_factory.getbasetemp() / "dialect.csv"
    with file.open("w", encoding=encoding, newline="") as stream:
        rows = [["formula", "e_form"], *(["AlNaK2F6", repr(energy).replace(".", ",")] for energy in energies)]
        csv.writer(stream, delimiter=separator, lineterminator=newline).writerows(rows)
    assert [energy for _, energy in read_labels(file, ELPASOLITE, "pbe").rows] == energies


@given(st.lists(st.floats(0, 6), min_size=1, max_size=4), st.text("öÅ−₂µ°±Δ案 .-", max_size=8))
def test_utf8_is_never_taken_for_another_encoding(tmp_path_factory, energies, note):
    rows = "".join(f"K₂NaAlF₆,−{energy!r},{note}\n" for energy in energies)
    found = read(tmp_path_factory.getbasetemp(), f"formula,e_form,note\n{rows}")
    assert [-energy for _, energy in found] == energies


def test_formulas_under_the_pattern_are_in_site_order(tmp_path):
    prototype = get_prototype("ThCr2Si2")
    found = read(tmp_path, "AB₂C₂,e_form\nBaFe2As2,-0.4\nSi2Ru2Lu,-0.9\n", prototype)
    assert [sites for sites, _ in found] == [("Ba", "Fe", "As"), ("Lu", "Si", "Ru")]
    with pytest.raises(InputError, match="name its column AB2C2"):
        read(tmp_path, "formula,e_form\nBaFe2As2,-0.4\n", prototype)
    with pytest.raises(InputError, match="disagree"):
        read(tmp_path, "formula,A,B,C,e_form\nBa-As-Fe,Ba,Fe,As,-0.4\n", prototype)
    with pytest.raises(InputError, match="has a column site d"):
        read(tmp_path, "site a,site b,site c,site d,e_form\nAl,Na,K,F,-3\n", prototype)


def test_excluded_formulas_are_written_like_labels(tmp_path):
    (tmp_path / "known.csv").write_text("Formula;\nNaN;\nNa;\nBa-Fe-As;\n")
    assert read_compositions(tmp_path / "known.csv", get_prototype("ThCr2Si2")) == ["As2BaFe2", "NNa", "Na"]


def test_a_formula_fills_the_site_that_has_no_column(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    text = (
        "formula,atom a,atom b,e_form,a [ang],b [ang],c [ang]\n"
        "SrTiO3,Sr,Ti,-3.4,3.9,3.9,3.9\nTi2O3,Ti,Ti,-2,4,4,4\nSrTiO3,Ti,Sr,-1.9,4.3,4.3,4.3\n"
    )
    perovskite = get_prototype("perovskite")
    assert read(tmp_path, text, perovskite) == [(("Sr", "Ti", "O"), -3.4), (("Ti", "Sr", "O"), -1.9)]
    assert "left out 1 rows" in caplog.text
    with pytest.raises(InputError, match=r"row 2: .* disagree"):
        read(tmp_path, text.replace("Sr,Ti,-3.4", "Ba,Ti,-3.4"), perovskite)


@pytest.mark.parametrize("separator", ",;\t")
def test_a_quoted_cell_may_have_many_lines(tmp_path, separator):
    cif = "data_x\nloop_\n" + "  1  'x, y, z'\n" * 40
    with gzip.open(tmp_path / "a.csv.gz", "wt", newline="") as file:
        rows = [["cif", "formula", "e_form"], [cif, "MgO", -3], [cif, "CaO", -3.25]]
        csv.writer(file, delimiter=separator).writerows(rows)
    assert read_phases(tmp_path / "a.csv.gz") == {"MgO": -3, "CaO": -3.25}


def test_published_tables_of_perovskites(shared):
    perovskite, folder = get_prototype("perovskite"), shared / "perovskites"
    with (folder / "oqmd-ABO3.csv").open() as file:
        expected = [
            ((row["atom a"], row["atom b"], "O"), float(row["e_form"]))
            for row in csv.DictReader(file)
            if row["atom a"] != row["atom b"]
        ]
    assert read_labels(folder / "oqmd-ABO3.csv", perovskite, "oqmd").rows == expected
    assert "FNOOsTi" in read_compositions(folder / "castelli.csv.gz", perovskite)


def test_a_small_gzip_of_line_ends_is_refused(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"formula,e_form" + b"\n" * 2 * 10**7))
    with pytest.raises(InputError, match="200 times its size"):
        read_phases(tmp_path / "a.csv.gz")


def test_excel(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet("runs")
    for row in (["Title"], [], ["Formula", "e_form"], ["AlNaK2F6", -3.2, "a note"], ["NaNCs2Cl6", "0,125"]):
        sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert read_labels(tmp_path / "labels.xlsx", ELPASOLITE, "pbe").rows == CLEAN
    sheet.append(["AlNaK2Q6", 1])
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(InputError, match="sheet 'runs', row 6"):
        read_labels(tmp_path / "labels.xlsx", ELPASOLITE, "pbe")
    book.copy_worksheet(sheet)
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(InputError, match="more than one sheet"):
        read_labels(tmp_path / "labels.xlsx", ELPASOLITE, "pbe")


def test_nan_is_sodium_nitride(tmp_path):
    assert read(tmp_path, "formula,e_form\nNaN,0.5", get_prototype("rocksalt")) == [(("Na", "N"), 0.5)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("AlXxK2F6,-1", "'Xx'"),
        ("NaCl,-1", "does not fit"),
        ("AlNaK2F6,", "missing"),
        ("AlNaK2F6", "missing"),
        ("AlNaK2F6,NaN", "finite"),
        ("AlNaK2F6,-inf", "finite"),
        ("AlNaK2F6,-3,2", "decimal comma"),
        ("AlNaK2F6,-3.2¹", "not a number"),
        ("AlNaK2F6,-1 2", "not a number"),
        ("AlNaK2F6,-32.5", "eV/atom"),
        ('AlNaK2F6,"-3\nLiNaK2F6,-2', "quotation mark"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, cause):
    with pytest.raises(InputError, match=rf"labels\.csv, row 4: .*{cause}"):
        read(tmp_path, f"formula,e_form\nAlLiK2F6,-3\n\n{row}\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("formula,energy\nAlNaK2F6,-3", "no header.*Row 1 has 'formula', 'energy', but no e_form"),
        ("formula,e_form (kJ/mol)\nAlNaK2F6,-3", "must be in eV/atom"),
        ("formula,e_form\n-,kJ/mol\nAlNaK2F6,-3", "must be in eV/atom"),
        ("formula,e_form,e_form\nAlNaK2F6,-3,-2", "more than one column"),
        ("formula,A,B,C,D,e_form\nAlNaK2F6,Al,Li,K,F,-3", "disagree"),
        ("formula,e_form\n", "no rows"),
        ("", "no header"),
        ("formula,e_form\nAlNaK2F6,–3".encode("cp1252"), "row 2: .*Save the file as CSV in UTF-8"),
        ('formula,e_form,note\nAlNaK2F6,-3,"\nAlLiK2F6,-2,"\n', "row 2: a quotation mark"),
        ('formula,e_form,note\nAlNaK2F6,-3,"old\nAlLiK2F6,-2,"new"\n', "row 2: a quotation mark"),
        ("formula,A,e_form\nAlNaK2F6,K,-3", "disagree"),
        ("PK\3\4\0\0", "not a text table"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


def test_an_oversized_file_is_not_read(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit"):
        read_labels(tmp_path / "big.csv", ELPASOLITE, "pbe")


@pytest.mark.parametrize("stray", ["XFD1300", "XFD1048576"])
def test_a_stray_cell_far_from_the_table_is_refused(tmp_path, stray):
    book = openpyxl.Workbook()
    book.active.append(["formula", "e_form"])
    book.active[stray] = "x"
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(InputError, match="limit"):
        read_labels(tmp_path / "labels.xlsx", ELPASOLITE, "pbe")


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    assert len(read(tmp_path, "formula,e_form\n" + "AlNaK2F6,-3\n" * 3)) == 3
    with pytest.raises(InputError, match="limit of 3 rows"):
        read(tmp_path, "formula,e_form\n" + "AlNaK2F6,-3\n" * 4)


def test_written_text_is_no_spreadsheet_formula(tmp_path):
    file = tables.write_table(
        tmp_path / "out.csv", [{"@name": "=1+1", "e": -1.5}, {"e": float("nan")}], ["@name", "e"]
    )
    assert file.read_text() == "'@name,e\n'=1+1,-1.5\n,\n"


def test_a_named_set_is_downloaded_once_and_checked(tmp_path, monkeypatch):
    content = b",Composition,Energy\n0,Na1Al1K2F6,-3.2\n"
    (tmp_path / "set.csv").write_bytes(content + b"tampered")
    host = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=host.serve_forever, daemon=True).start()
    monkeypatch.setattr(label_tables, "FABER_URL", f"http://127.0.0.1:{host.server_port}/")
    monkeypatch.setitem(
        label_tables.FABER_FILES, "faber2016", ("set.csv", hashlib.sha256(content).hexdigest())
    )
    monkeypatch.setenv("HULLWARD_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    try:
        with pytest.raises(ProgramError, match="wrong content"):
            read_labels("faber2016", ELPASOLITE)
        (tmp_path / "set.csv").write_bytes(content)
        first = read_labels("faber2016", ELPASOLITE)
    finally:
        host.shutdown()
        host.server_close()
    assert first.rows == [(("Na", "Al", "K", "F"), -3.2)]
    assert read_labels("faber2016", ELPASOLITE) == first
    (tmp_path / "data" / "set.csv").unlink()
    with pytest.raises(ProgramError, match=f"put it at {tmp_path / 'data' / 'set.csv'}"):
        read_labels("faber2016", ELPASOLITE)
