import datetime
import re
import subprocess
import sys

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from sklearn import datasets

from prspec.data import SAMPLE_NAMES, Encoder, read_dataset, read_table, read_test_dataset
from prspec.data.notes import Notes
from prspec.errors import DataError, PrspecError


def matrix(data):
    return Encoder.fit(data.features).transform(data.features)


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_samples_are_those_of_scikit_learn(name):
    expected = getattr(datasets, f"load_{name.replace('-', '_')}")()
    data = read_dataset(f"sample:{name}", regression=name == "diabetes")
    np.testing.assert_allclose(matrix(data), expected.data, rtol=1e-13)
    assert data.features.names == list(expected.feature_names)
    y = expected.target if data.regression else expected.target_names[expected.target].astype(str)
    assert data.y.tolist() == y.tolist()


def test_reading_imports_no_heavy_library(file):
    path = file("x,y\n" + "1.5,a\n2,b\n" * 15_000)
    script = (
        "import sys, prspec.data as d; d.read_dataset('sample:iris'); d.read_dataset(sys.argv[1]);"
        "print(sorted({'sklearn', 'pandas', 'sympy', 'scipy', 'duckdb'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    by_duckdb = ["pandas"] if duckdb.__version__ < "2" else []  # to bind a query's parameters
    assert output.strip() in ("['duckdb']", str(["duckdb", *by_duckdb]))


@pytest.mark.parametrize(
    "name, target, shape, classes",
    [
        ("tables/SAheart.csv", None, (462, 9), 2),
        ("tables/banknote_authentication.csv", None, (1372, 4), 2),
        ("tables/ionosphere.csv", None, (351, 34), 2),
        ("tables/iris.data", None, (150, 4), 3),
        ("tables/penguins.csv", "species", (344, 11), 3),
        ("tables/sonar.csv", None, (208, 60), 2),
        ("tables/vowel.csv", "y", (990, 11), 11),
        ("tables/winequality-red.csv", None, (1599, 11), 6),
        ("libsvm/heart_scale", None, (270, 13), 2),
        ("libsvm/a1a", None, (1605, 119), 2),
    ],
)
def test_public_files_load_as_they_are(reference_data, name, target, shape, classes):
    data = read_dataset(reference_data / name, target=target)
    assert (matrix(data).shape, len(data.classes)) == (shape, classes)


def test_a_wider_libsvm_test_file_matches_scikit_learn(reference_data):
    training = read_dataset(reference_data / "libsvm/a1a")
    test = read_test_dataset(reference_data / "libsvm/a1a.t", training)
    X, y = datasets.load_svmlight_file(reference_data / "libsvm/a1a.t")
    assert (Encoder.fit(training.features).transform(test.features) != X[:, :119]).nnz == 0
    assert test.y.astype(float).tolist() == y.tolist()


def test_libsvm_with_comments_query_ids_and_empty_rows(file):
    data = read_dataset(file("# top\r\n+1 qid:3 3:2.5 1:-1 # why\r\n\r\n-1\r\n-1\t2:1e2 \r\n", "d"))
    assert matrix(data).format == "csr"
    assert matrix(data).toarray().tolist() == [[-1, 0, 2.5], [0, 0, 0], [0, 100, 0]]
    assert (data.classes, data.codes.tolist()) == (["-1", "+1"], [1, 0, 0])


def test_a_zero_based_model_reads_a_file_that_happens_to_lack_index_zero(file):
    encoder = Encoder.fit(read_dataset(file("0 0:1 2:1\n1 1:1\n", "train")).features)
    notes = Notes()
    X = encoder.transform(read_table(file("1:5 7:1\n2:6\n", "new")), notes)
    assert X.toarray().tolist() == [[0, 5, 0], [0, 0, 6]]
    assert list(notes) == ["Ignored 1 feature that the training data did not have."]


@pytest.mark.parametrize(
    "pairs, message",
    [
        ("2:abc", "`2:abc` is not an index and a finite number"),
        ("2:nan", "`2:nan` is not"),
        ("99999999999:1", "`99999999999:1` is not"),
        ("2:1 1:1 2:3", "feature 2 is given twice"),
        ("2:1e999", "feature 2 is infinite"),
    ],
)
def test_a_bad_libsvm_line_is_named(pairs, message, file):
    with pytest.raises(DataError, match=f"row 4: {message}"):
        read_table(file(f"1 1:1\n\n0 2:1\n1 {pairs}\n", "data.txt"))


def test_parquet_of_mixed_types(tmp_path):
    path = tmp_path / "data[1].parquet"
    duckdb.execute(
        """COPY (FROM (VALUES (2, 1.5, true, 'red', DATE '2024-01-02', 9007199254740993),
                              (NULL, 2.25, false, NULL, DATE '2024-01-03', 9007199254740992),
                              (4, 3, true, 'blue', NULL, NULL))
                 t("a""b", price, sold, colour, day, label)) TO ?""",
        [str(path)],
    )
    data = read_dataset(path)
    assert data.features.names == ['a"b', "price", "sold", "colour"]
    assert matrix(data).tolist() == [[2, 1.5, 1, 1], [2, 2.25, 0, 0]]
    assert data.y.tolist() == ["9007199254740993", "9007199254740992"]


@pytest.mark.parametrize("name", [None, "customer"])
def test_a_stored_index_is_neither_feature_nor_target(name, tmp_path):
    frame = pd.DataFrame(
        {"a": [1.0, 2.0, 4.0], "b": [5.0, 3.0, 4.0]}, pd.Index([9, 2, 7], name=name)
    )
    frame.to_parquet(tmp_path / "pandas.pq")
    dd.from_pandas(frame, sort=False, npartitions=1).to_parquet(tmp_path)
    for path in ("pandas.pq", "part.0.parquet"):
        data = read_dataset(tmp_path / path, regression=True)
        assert (data.features.names, data.target_name) == (["a"], "b")
    if name:
        assert read_dataset(tmp_path / path, keep=[name]).features.names == ["a", name]


ARFF = """% A comment
@RELATION shop
@attribute 'unit price' real
@attribute floor {1, 2, 3}
@attribute sold {no,'it\\'s, so'}
@data
1.5, 1, no
% Another
?,3,'it\\'s, so'
2.5,2,"no"
"""


def test_arff(file):
    data = read_dataset(file(ARFF, "shop.arff"))
    assert (data.features.names, data.classes) == (["unit price", "floor"], ["it's, so", "no"])
    assert matrix(data).tolist() == [[1.5, 1, 0, 0], [2, 0, 0, 1], [2.5, 0, 1, 0]]


@pytest.mark.parametrize(
    "text, name, cause",
    [
        ("r\2\1\0", "a.dta", "does not read Stata files"),
        ("r\2\0\1", "a.bin", "is a binary file"),
        ("BZh9 cut short", "a.csv.bz2", "cannot be read|cut short"),
        ("1,3 1:0.5\n2 2:1\n", "a.svm", "row 1 has several labels"),
        ("2 2:1\n1,3 1:0.5\n2,3 4:1\n", "a.txt", "row 2 has several labels"),
        (ARFF + "{0 1, 2 no}\n", "a.arff", "sparse ARFF"),
        (ARFF + "1,2\n", "a.arff", "row 11 .* has 2 cells"),
    ],
)
def test_what_is_not_read_is_named(text, name, cause, file):
    with pytest.raises(DataError, match=cause):
        read_table(file(text, name))


def workbook(path, rows):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        book.add_worksheet("Notes").write(0, 0, "See the next sheet")
        sheet = book.add_worksheet("Data")
        sheet.write(0, 1, "A title")
        for number, row in enumerate(rows, 2):
            sheet.write_row(number, 1, row)
        if rows[-1][0] is None:
            sheet.write_formula(number, 1, "=1/0", None, "#DIV/0!")
    return path


def test_a_workbook_with_a_title_a_margin_and_numbers_as_text(tmp_path):
    day = datetime.date(2024, 1, 2)
    rows = [["x", "z", "day", "y"], [1.234, "1,5", day, 1], [], [2, "12.000", day, "02"]]
    data = read_dataset(workbook(tmp_path / "data.XLSX", rows))
    assert matrix(data).tolist() == [[1.234, 1.5], [2, 12000]]
    assert data.y.tolist() == ["1", "02"]
    assert data.notes[0] == "Read the longest sheet, `Data`, and not `Notes`."


def test_an_error_cell_in_a_workbook_is_not_a_missing_value(tmp_path):
    path = workbook(tmp_path / "data.xlsx", [["x", "y"], [1, "a"], [2, "b"], [None, "a"]])
    with pytest.raises(DataError, match="row 6, column `x`: `#DIV/0!`"):
        read_dataset(path)


def test_a_missing_extra_is_named_with_its_command(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(PrspecError, match=re.escape('pip install ".[xlsx]"')):
        read_table(file("x", "data.xlsx"))


def test_numpy_files(tmp_path):
    X, y = np.array([[1.5, 2], [3, 4], [5, 7]]), np.array([0, 1, 0])
    np.save(tmp_path / "matrix.npy", np.column_stack([X, y]))
    np.save(tmp_path / "records.npy", np.rec.fromarrays([*X.T, y], names="a,b,c"))
    np.savez(tmp_path / "pair.npz", y=y.astype(str), X=X)
    np.savez(tmp_path / "upright.npz", y=y[:, None], X=X)
    np.savez(tmp_path / "named.npz", a=X[:, 0], b=X[:, 1], c=y)
    for path in sorted(tmp_path.iterdir()):
        data = read_dataset(path)
        assert (matrix(data).tolist(), data.y.tolist()) == (X.tolist(), ["0", "1", "0"])
        np.save(tmp_path / "new.npy", X)
        assert (Encoder.fit(data.features).transform(read_table(tmp_path / "new.npy")) == X).all()


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"X": np.array([{}], object)}, "pickled objects"),
        ({"X": np.ones((2, 2, 2))}, "has shape"),
        ({"X": np.ones((2, 2)), "y": np.ones(3)}, "of the same length"),
        ({"X": np.ones((2, 2), complex)}, "complex128"),
        ({"X": np.ones((0, 2))}, "no rows"),
    ],
)
def test_unusable_arrays_are_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(DataError, match=message):
        read_table(tmp_path / "data.npz")


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "npy", "npz", "libsvm", "json"])
def test_a_damaged_file_is_a_data_error(suffix, file):
    with pytest.raises(DataError, match=f"data.{suffix}"):
        read_table(file("PK\3\4 cut short", f"data.{suffix}"))


def test_a_wrong_source_gets_a_hint(file, tmp_path):
    file("x", "flowers.csv")
    for source, hint in [
        (tmp_path / "flower.csv", "Did you mean `flowers.csv`"),
        (tmp_path, "is a folder"),
        ("iris", "Did you mean `sample:iris`"),
        ("sample:irs", "There are `iris`"),
    ]:
        with pytest.raises(DataError, match=hint):
            read_table(source)
