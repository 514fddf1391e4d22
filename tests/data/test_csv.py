import bz2
import csv
import gzip
import lzma
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prspec.data import Encoder, bulk, read_dataset, read_table
from prspec.errors import DataError

HEADER = "size,weight,colour,label\n"
BODY = """\
1.5,1200.25,red,yes
-2.25,61,blue,no
3,70.5,red,yes
0.125,,blue,no
5.5,2000,red,no
6,55,blue,yes
7.75,80,red,no
8,1300,blue,yes
"""
CLEAN = HEADER + BODY
X = [
    *([1.5, 1200.25, 1], [-2.25, 61, 0], [3, 70.5, 1], [0.125, 80, 0]),
    *([5.5, 2000, 1], [6, 55, 0], [7.75, 80, 1], [8, 1300, 0]),
]
Y = ["yes", "no", "yes", "no", "no", "yes", "no", "yes"]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN)

SAVED = {
    "clean": CLEAN,
    "no header": BODY,
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark, no header": "\ufeff" + BODY,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 7),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "numpy header": "# " + CLEAN.replace(",,", ",nan,").replace(",", " "),
    "decimal commas": EUROPEAN,
    "decimal commas, no header": EUROPEAN.partition("\n")[2],
    "quoted decimal commas": QUOTED.replace(".", ","),
    "thousands points": EUROPEAN.replace("1300", "1.300"),
    "thousands commas": CLEAN.replace("1300", '"1,300"'),
    "thousands spaces": EUROPEAN.replace("1200", "1\u202f200"),
    "padding": CLEAN.replace(",", "  ,  "),
    "quotes": QUOTED,
    "padded quotes": QUOTED.replace(",", "  ,  "),
    "single quotes": QUOTED.replace('"', "'"),
    "single quotes and spaces": QUOTED.replace(",,", ",NA,").replace('"', "'").replace(",", " "),
    "currency": CLEAN.replace("1200.25", '"$1,200.25"').replace("61", "$ 61"),
    "euros": EUROPEAN.replace("1200,25", "1.200,25 €").replace("1300", "1.300 €"),
    "brackets": CLEAN.replace("-2.25", "(2.25)"),
    "trailing minus": CLEAN.replace("-2.25", "2.25-"),
    **{f"missing as {m}": CLEAN.replace(",,", f",{m},") for m in (".", "-", "Null", "None", r"\N")},
    "one padded quote": CLEAN.replace("1300,blue", '1300,   "blue"'),
    "empty rows": CLEAN.replace("\n", "\n\n"),
    "line of spaces": CLEAN.replace("7.75", "   \n7.75"),
    "bare separators": CLEAN + ",,,\n,,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the body": HEADER + BODY.replace("\n", ",\n"),
    "title": "Parcels, by size\n\n" + CLEAN,
    "padded title": "Parcels,,,\nYear,2024,,\n,,,\n" + CLEAN,
    "title, no header": "Parcels\n" + BODY,
    "comments": "# Exported today\n" + CLEAN + "# End\n",
    "sep line": "sep=;\n" + EUROPEAN,
    "names left out": "size,,,label\n" + BODY,
    "units": HEADER + "cm,kg,,\n" + BODY,
    "group names": "Measured,,Seen,\n" + CLEAN,
    "line break in a name": CLEAN.replace("size", '"size\n(cm)"'),
    "totals": CLEAN + "Total,4766.75,,8\n",
    "spellings": CLEAN.replace("80,red,no", "80,RED,No."),
    "typographic minus": CLEAN.replace("-", "−"),
    "missing as a word": CLEAN.replace(",,", ", n/a,"),
    "pandas index": "".join(f"{i - 1 if i else ''},{r}\n" for i, r in enumerate(CLEAN.split())),
    "R row names": HEADER + "".join(f'"{i}",{r}\n' for i, r in enumerate(BODY.split(), 1)),
}


def matrix(data):
    return Encoder.fit(data.features).transform(data.features)


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(form, file, either_reader):
    data = read_dataset(file(SAVED[form]))
    assert matrix(data).tolist() == X
    assert data.y.tolist() == Y


REFUSED = {
    "row 9, column `weight`: `heavy` is not a number": CLEAN.replace("1300", "heavy"),
    "row 17, column `weight`: `l3` is not": CLEAN.replace("1300", "l3").replace("\n", "\n\n"),
    "row 1, column `column1`: `abc` is not": BODY.replace("1.5", "abc"),
    "row 9, column `weight`: the value is infinite": CLEAN.replace("1300", "-inf"),
    "row 8, column `size`: the value is infinite": CLEAN.replace("7.75", "1e999"),
    "row 8, column `size`: `7.75` has another decimal mark": EUROPEAN.replace("7,75", "7.75"),
    "row 9 (it starts with `8`) has 3 cells": CLEAN.replace("1300,", ""),
    "row 9 (it starts with `8`) has 5 cells": CLEAN.replace("1300", "1300,5"),
    "row 1 (it starts with `size`) has 4 cells": HEADER + "1,5,2,5,red,yes\n" * 8,
    "row 8: a quoted cell does not end": CLEAN.replace("80,red", '80,"red'),
    "`1,200` may have a decimal mark or a thousands": "x,y\n" + '"1,200",a\n5,b\n' * 4,
    "`1.200` may have a decimal mark or a thousands": "x;y\n" + "1.200;a\n5;b\n" * 4,
    "`1.5 kg` is not a plain number": "x,y\n" + "1.5 kg,a\n2 kg,b\n" * 4,
    "`€20` has another unit than `$15`": "x,y\n" + "$15,a\n$16,b\n" * 4 + "€20,b\n",
    "row 9, column `weight`: `13%` has another unit": CLEAN.replace("1300", "13%"),
    "row 9, column `weight`: `13:00` has another unit": CLEAN.replace("1300", "13:00"),
    "`(13` is not a number": CLEAN.replace("1300", "(13"),
    "`-13-` is not a number": CLEAN.replace("1300", "-13-"),
    "`2023_01` is not a number": CLEAN.replace("1300", "2023_01"),
    "`+-1` is not a number": CLEAN.replace("1300", "+-1"),
    "`#DIV/0!` is not a number": "x,y\n" + "1,a\n2,b\n3,a\n#DIV/0!,b\n" * 4,
    "has columns of fixed width": "age    school  y\n" + " 31  16 years  a\n 45      none  b\n" * 4,
    "`m` and `M` differ only in case": "x,y\n" + "M,a\nF,b\n" * 4 + "m,a\n",
    "row 10, column `y`: `oops` is a word among": "x,y\n" + "1,0\n2,1\n" * 4 + "3,oops\n",
    "`#REF!` is no label": CLEAN + "1,2,red,#REF!\n",
    "`x` may name one column with decimal commas": "x\n" + "1,5\n2,25\n" * 4,
    "only one class": CLEAN.replace("yes", "no"),
    "no values in the target column": CLEAN.replace("yes", "").replace("no", ""),
    "no rows of data": HEADER,
    "is empty": "\n \n",
    "no features besides the target": "y\n" + "a\nb\n" * 4,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_or_ambiguous_file_names_the_cause(message, file, either_reader):
    with pytest.raises(DataError, match=re.escape(message)):
        read_dataset(file(REFUSED[message]))


@pytest.mark.parametrize(
    "header", ["0,1,2,label", "400,410,420,class", "x,2023,2024,y", "a,Na,c,d"]
)
def test_names_that_look_like_data_are_still_a_header(header, file):
    rows = np.random.default_rng(0).normal(size=(30, 3))
    body = "".join(f"{a},{b},{c},{'pq'[i % 2]}\n" for i, (a, b, c) in enumerate(rows))
    table = read_table(file(f"{header}\n{body}"))
    assert (table.names, len(table)) == (header.split(","), 30)


@pytest.mark.parametrize(
    "text",
    [
        "1,2,a\n",
        "1,2,a\n3,4,b\n",
        "0,1,2\n1,1,0\n2,0,1\n",
        ",,a\n1,2,a\n3,4,b\n",
        "?,?,a\n1,2,a\n3,4,b\n",
        "low,red,yes\nlow,blue,no\nhigh,red,yes\n",
    ],
)
def test_a_first_row_of_data_is_not_lost_as_a_header(text, file):
    assert len(read_table(file(text))) == text.count("\n")


def test_a_row_of_dashes_is_not_lost_as_a_row_of_units(file):
    assert len(read_table(file("a,b\n-,-\n1,2\n3,4\n"))) == 3


def test_a_table_of_words_has_its_header_found(file):
    table = read_table(file("Survey\nsky,wind,play\nsunny,weak,no\nrain,weak,yes\n"))
    assert (table.names, len(table)) == (["sky", "wind", "play"], 2)


def test_repeated_and_empty_names_are_made_distinct(file):
    assert read_table(file("a,a,,a_2,y\n1,2,3,4,p\n")).names == ["a", "a_3", "column3", "a_2", "y"]


def test_a_row_of_missing_values_is_still_a_row(file, either_reader):
    assert len(read_table(file("a,b\n" + "1,2\n" * 8 + "NA,NA\n,\n"))) == 9


def test_names_and_paths_are_never_sql_or_patterns(file, either_reader):
    file(CLEAN.replace("1300", "1"), "it's 1.csv")
    data = read_dataset(file(CLEAN.replace("size", "x'); DROP--"), "it's [1].csv"))
    assert matrix(data).tolist() == X


COLUMNS = {
    "17.5%|0|-3 %|(8%)": [0.175, 0, -0.03, -0.08],
    "$1,200|($35)|$ -|-$4|$(5)": [1200, -35, 0, -4, -5],
    "1:07|59:59.5|1:00:00|1 day, 0:00:01": [67, 3599.5, 3600, 86401],
    "1||1|": [1, 0, 1, 0],
    "x||x|": [1, 0, 1, 0],
    "1|2|-nan|6|NULL": [1, 2, 2, 6, 2],
}


@pytest.mark.parametrize("cells", COLUMNS)
def test_a_column_as_a_spreadsheet_shows_it(cells, file, either_reader):
    rows = [f'"{cell}",{k % 2}\n' for k, cell in enumerate(cells.split("|") * 3)]
    assert matrix(read_dataset(file("a,y\n" + "".join(rows))))[:, 0].tolist() == COLUMNS[cells] * 3


def test_a_first_row_of_amounts_is_data_but_amounts_can_name_plain_numbers(file):
    assert len(read_table(file("$5,7%,a\n$6,8%,b\n$7,9%,a\n"))) == 3
    assert read_table(file("10%,8:00,y\n1,2,a\n3,4,b\n")).names == ["10%", "8:00", "y"]


def test_apostrophes_are_not_always_quotes(file, either_reader):
    table = read_table(file("song,x\n" + "'Hey',1\n'Tis so,2\n" * 4))
    assert table.text("song").values == ("'Hey'", "'Tis so")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress, bz2.compress])
def test_other_encodings_and_compressed_files(encoding, pack, tmp_path, either_reader):
    path = tmp_path / "data.csv.gz"
    path.write_bytes(pack(CLEAN.replace("size", "€ España").encode(encoding)))
    data = read_dataset(path)
    assert (data.features.names[0], matrix(data).tolist()) == ("€ España", X)
    assert any(encoding in note for note in data.notes) == (encoding != "utf-8")
    path.write_bytes(pack(CLEAN.replace("1300", "oops").encode(encoding)))
    with pytest.raises(DataError, match=r"data\.csv\.gz, row 9"):
        read_dataset(path)


def test_an_encoding_can_be_named(tmp_path):
    (path := tmp_path / "data.csv").write_text(CLEAN.replace("size", "Łódź"), "cp1250")
    assert read_table(path, encoding="cp1250").names[0] == "Łódź"
    for name, complaint in ("utf-8", "is not utf-8 text"), ("hex", "--encoding takes"):
        with pytest.raises(DataError, match=complaint):
            read_table(path, encoding=name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_the_only_accent_may_come_late_and_at_the_end_of_a_block(encoding, tmp_path):
    (path := tmp_path / "data.csv").write_text("x,y\n" + "1,a\n" * 32_766 + "2,aé\n", encoding)
    assert read_dataset(path).classes == ["a", "aé"]


@pytest.mark.parametrize("separator, mark", [(",", "."), (";", ",")])
def test_a_long_clean_file_goes_straight_through_duckdb(separator, mark, file, monkeypatch):
    monkeypatch.delattr(bulk, "tempfile")
    numbers = np.random.default_rng(0).normal(size=(3000, 20))
    lines = [[*(repr(x).replace(".", mark) for x in row.tolist()), "01"] for row in numbers]
    lines[-1][-1], lines[-2][-1] = "+1", "+1"
    data = read_dataset(file("Title\n" + "\n".join(map(separator.join, lines))), categorical=["21"])
    assert (matrix(data) == numbers).all()
    assert data.classes == ["+1", "01"]


def test_duckdb_cannot_fetch_extensions():
    query = "FROM duckdb_settings() SELECT value WHERE name LIKE 'auto%_known_extensions'"
    assert bulk.connect().execute(query).fetchall() == [("false",), ("false",)]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.text('ab,;|\t" \né', max_size=6).map("w{}w".format),
        ),
        min_size=1,
        max_size=12,
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    repeats=st.sampled_from([1, 300]),
)
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, separator, quoting, repeats):
    rows = [(0.5, "w"), *rows] * repeats
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=separator, quoting=quoting).writerows([("x", "y"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("prspec.data.delimited.HEAD_CELLS", 0)
        table = read_table(path)
    numbers = table.without({"y"})
    assert Encoder.fit(numbers).transform(numbers)[:, 0].tolist() == [x for x, _ in rows]
    assert table.text("y").tolist() == [word for _, word in rows]
