"""A streamed file means what the same file means when it is read whole."""

import gzip
import os
import tracemalloc

import duckdb
import numpy as np
import pytest

from prspec.data import Encoder, read_dataset, survey
from prspec.data.choice import Choice
from prspec.data.encoded import streamed_for_training
from prspec.data.streaming import sizes
from prspec.errors import DataError

pytestmark = pytest.mark.usefixtures("small_blocks")
ROWS = 1200


@pytest.fixture(autouse=True)
def short_head(monkeypatch):
    """So that what comes late in these files is beyond the rows that settle the format."""
    monkeypatch.setattr("prspec.data.delimited.HEAD_CELLS", 0)


def visits(rows=ROWS):
    """Sorted by class, with gaps, respelled words and a town that comes only at the end."""
    rng = np.random.default_rng(0)
    table = [["id", "age", "town", "dose", "day", "outcome"]]
    for row in range(rows):
        better = row > rows / 2
        town = rng.choice(["Ayr", "Bath", "bath", "", "Bath"]) if row < rows - 9 else "Cork"
        dose = f"{rng.normal(better) + 1e5:.3f}"
        age = str(rng.integers(20, 80)) if row % 11 else "NA"
        outcome = "" if row % 97 == 5 else "better" if better else ["worse", "Worse"][row % 5 == 0]
        table.append([str(row + 1), age, town, dose, f"2020-01-{row % 28 + 1:02}", outcome])
    return table


def text(table, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in table)


def changed(row, column, cell):
    table = visits()
    table[row][column] = cell
    return text(table)


def with_column(name, cell):
    header, *body = visits()
    return text([[name, *header], *([cell(k), *row] for k, row in enumerate(body))])


SAVED = {
    "clean": text(visits()),
    "title and marks": "\ufeffVisits\r\n\r\n" + text(visits(), ";", "\r\n").replace(".", ","),
    "no header": text(row[1:] for row in visits()[1:]),
    "tabs and blank rows": text(visits(), "\t", "\n\t\t\t\t\t\n\n"),
    "carriage returns": text(visits(), end="\r"),
    "totals": text([*visits(), ["Total", "9", "", "9", "", ""]]),
    "line breaks in cells": with_column("note", lambda k: f'"say ""{k % 3}"",\nthen\ngo"'),
    "inches": with_column("nail", lambda k: ['long 5"', "short", "flat"][k % 7 % 3]),
    "numbers then words": with_column("code", lambda k: "01" if k < 400 else "ab"[k % 2] * 3),
    "empty at first": with_column("late", lambda k: "" if k < 900 else ["yes", "no"][k % 2]),
    "grouped thousands": with_column("pay", lambda k: f'"{k * 1.5:,.1f}"'),
    "single quotes": with_column("note", lambda k: f"'it''s {k % 3},\nthen'" if k > 99 else "'a'"),
    "percentages": with_column("rate", lambda k: f"{k / 8}%" if k % 9 else "-"),
    "ticks": with_column("tick", lambda k: "" if k % 3 else "1"),
    "late codes": with_column("kids", lambda k: "3+" if k > 1100 else str(k % 3)),
    "free text": with_column("remark", lambda k: f"word{k}x y"),
    "repeating key": with_column("shop_id", lambda k: str(k * 7 % 500)),
    "counter": with_column("t", lambda k: str(k)).replace(",\n", ",worse\n"),
}
FAULTY = {
    "word among numbers": changed(1000, 3, "oops"),
    "underscore": changed(1000, 3, "1_000"),
    "infinity": changed(900, 3, "inf"),
    "extra cell": changed(1100, 5, "better,more"),
    "open quote": changed(700, 2, '"Ayr'),
    "error for a label": changed(800, 5, "#DIV/0!"),
    "one class": text(visits()).replace("better", "worse"),
    "no labels": text([*row[:5], ""] if k else row for k, row in enumerate(visits())),
    "units": with_column("mass", lambda k: f"{k % 50}.5 kg"),
}


def streamed(source, standardize=True, **choice):
    with streamed_for_training(Choice(str(source), **choice), standardize=standardize) as rows:
        blocks = rows.source.fold(lambda block: [block])
    return rows, np.vstack([b.X for b in blocks]), np.concatenate([b.target for b in blocks])


def assert_as_whole(source, whole_source=None, **choice):
    whole = read_dataset(whole_source or source, **choice)
    encoder = Encoder.fit(whole.features, standardize=True)
    rows, X, target = streamed(source, **choice)
    assert (list(rows.source.labels), rows.encoder.feature_names) == (
        whole.classes,
        encoder.feature_names,
    )
    assert sorted(rows.notes + rows.encoder.notes) == sorted(whole.notes + encoder.notes)
    np.testing.assert_array_equal(target, whole.y if whole.regression else whole.codes)
    np.testing.assert_allclose(X, encoder.transform(whole.features), atol=1e-9)


@pytest.mark.parametrize("name", SAVED)
def test_the_same_rows_classes_and_notes(tmp_path, name):
    (path := tmp_path / "visits.csv").write_bytes(SAVED[name].encode())
    assert_as_whole(path)


@pytest.mark.parametrize("name", FAULTY)
def test_the_same_error(tmp_path, name):
    content = FAULTY[name].encode()
    (path := tmp_path / "visits.csv").write_bytes(content)
    with pytest.raises(DataError) as whole:
        read_dataset(path)
    with pytest.raises(DataError) as in_pieces:
        streamed(path)
    assert str(in_pieces.value) == str(whole.value)


def test_chosen_columns_and_regression(tmp_path):
    (path := tmp_path / "visits.csv").write_text(SAVED["clean"])
    assert_as_whole(path, target="age", regression=True, drop=["day"], keep=["id"])
    assert_as_whole(path, target="town", categorical=["age"])


def test_a_compressed_file_in_another_encoding(tmp_path):
    (path := tmp_path / "visits.csv.gz").write_bytes(
        gzip.compress(changed(1100, 2, "Málaga").encode("cp1252"))
    )
    assert_as_whole(path, missing=["Ayr", "33"])


def test_sparse_categories_and_weights_in_any_order_of_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("prspec.data.encoder._MOST_DENSE_CELLS", 20_000)
    (path := tmp_path / "visits.csv").write_text(with_column("shop", lambda k: f"s{k * 7 % 200}"))
    choice = {"weights": "id", "classes": ["worse", "better"]}
    whole = read_dataset(path, **choice)
    X = Encoder.fit(whole.features).transform(whole.features)
    with streamed_for_training(Choice(str(path), **choice), False) as rows:
        for source in (rows.source, rows.source.mixed()):
            batch = source.whole()
            assert len(source) > 1 and sorted(batch.places) == [*range(len(whole))]
            assert (X[batch.places] != batch.X).nnz == 0
            assert (batch.weight == whole.weight[batch.places]).all()
            assert (batch.target == whole.codes[batch.places]).all()


def test_more_distinct_texts_than_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "MOST_TEXTS", 0)
    monkeypatch.setattr(survey, "_LEAST_EACH", 100)
    monkeypatch.setattr(survey, "MOST_KEPT", 10**6)
    for name in ("grouped thousands", "free text"):
        (path := tmp_path / "visits.csv").write_text(SAVED[name])
        assert_as_whole(path, drop=["day"])


def test_a_sampled_median_is_near_the_true_one(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "MOST_KEPT", 0)
    monkeypatch.setattr(survey, "_LEAST_EACH", 300)
    (path := tmp_path / "rising.csv").write_text(with_column("t", lambda k: str(2 * k)))
    assert streamed(path)[0].encoder.rules.columns[0].fill == pytest.approx(ROWS, rel=0.15)


def test_parquet_and_folders(tmp_path):
    header, *body = visits()
    (whole := tmp_path / "all.csv").write_text(text([header, *body]))
    (folder := tmp_path / "parts").mkdir()
    (folder / "_SUCCESS").touch()
    (folder / "part.0.csv").write_text(text([header]))
    (folder / "part.2.csv").write_text(text([header, *body[:500]]))
    (folder / "part.10.csv").write_text(text(row[::-1] for row in [header, *body[500:]]))
    assert_as_whole(folder, whole)
    parquet = tmp_path / "all.parquet"
    duckdb.read_csv(str(whole), na_values=["NA", ""]).write_parquet(str(parquet))
    assert_as_whole(parquet)

    body[1000][3] = "oops"
    (folder / "part.10.csv").write_text(text([header, *body[500:]]))
    with pytest.raises(DataError, match=r"part.10.csv, row 502, column `dose`: `oops`"):
        streamed(folder)
    (folder / "part.10.csv").write_text(text(row[1:] for row in [header, *body[500:]]))
    with pytest.raises(DataError, match=r"part.10.csv lacks 1 column"):
        streamed(folder)
    (folder / "part.11.csv.zip").touch()
    with pytest.raises(DataError, match="would be missed"):
        streamed(folder)


def test_a_parquet_column_may_have_the_name_of_duckdbs_own(tmp_path):
    rows = "SELECT i * 7 % 11 AS File_Row_Number, i % 3 AS y FROM range(3000) t(i)"
    duckdb.sql(rows).write_parquet(str(path := tmp_path / "rows.parquet"))
    assert_as_whole(path)


def test_arrays_stream_with_their_labels_and_categories(tmp_path):
    np.savez(path := tmp_path / "rows.npz", a=np.arange(60) % 4, y=np.arange(60) % 3)
    assert_as_whole(path, categorical=["a"])


def test_train_and_predict_stream_by_themselves(command, tmp_path, monkeypatch):
    (tmp_path / "visits.csv").write_text(SAVED["clean"])
    (tmp_path / "later.csv").write_text(changed(7, 5, "same").replace("Ayr", "Deal"))
    train = "train", "logistic", "visits.csv", "--standardize", "--test", "later.csv", "--json"
    predict = "predict", "m.prspec", "later.csv", "--probabilities"
    whole, predicted = command(*train, "--out", "m.prspec"), command(*predict)
    assert "Streaming" not in whole.err

    monkeypatch.setattr(sizes, "MOST_CELLS", 1000)
    in_blocks, in_pieces = command(*train), command(*predict)
    assert set(in_blocks.err.splitlines()) ^ set(whole.err.splitlines()) == {
        "note: Streaming 1,187 rows.",
        "note: Saved the model in m.prspec.",
    }
    for key in ("samples", "criterion", "train_accuracy", "test_accuracy"):
        assert in_blocks.result[key] == pytest.approx(whole.result[key], rel=1e-9)
    assert (in_pieces.out, in_pieces.err) == (predicted.out, predicted.err)
    assert "Streaming" not in command(*train, "--no-stream").err
    assert "read whole" in command(*train, "--cv", "2").err
    assert "--cv needs all" in command(*train, "--cv", "2", "--stream", status=2).err


def test_neighbours_predict_in_pieces_but_train_whole(command, as_csv, blobs):
    data = as_csv(*blobs())
    assert "neither streamed" in command("train", "knn", data, "--stream", status=2).err
    command("train", "knn", data, "--out", "m.prspec")
    predict = "predict", "m.prspec", data
    assert command(*predict, "--stream").out == command(*predict).out


def test_a_failed_prediction_leaves_the_old_file_and_no_spill(command, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/a.csv").write_text(SAVED["clean"])
    (tmp_path / "bad.csv").write_text(FAULTY["word among numbers"])
    (tmp_path / "out.csv").write_text("earlier")
    command("train", "logistic", "parts", "--standardize", "--out", "m.prspec")
    failed = command("predict", "m.prspec", "bad.csv", "--stream", "--out", "out.csv", status=2)
    assert "row 1001" in failed.err
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert not os.listdir(scratch)  # noqa: PTH208
    command("predict", "m.prspec", "parts", "--out", "parts/a.csv", status=2)
    assert (tmp_path / "parts/a.csv").read_text() == SAVED["clean"]


def test_memory_does_not_grow_with_the_rows(as_csv, blobs, monkeypatch):
    monkeypatch.setattr("prspec.data.streaming.tables.PIECE_CELLS", 40_000)
    monkeypatch.setattr(survey, "MOST_KEPT", 0)
    monkeypatch.setattr("prspec.data.streaming.tables.typical_line", lambda path: 400)
    monkeypatch.setattr("prspec.data.streaming.spill.BATCH_VALUES", 20_000)

    def peak(rows):
        path = as_csv(*blobs(rows, 20))
        tracemalloc.start()
        with streamed_for_training(Choice(str(path)), False) as data:
            assert data.source.fold(lambda block: len(block.X)) == rows
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    # The added rows alone would take 5 MB.
    assert peak(40_000) < peak(10_000) + 2e6
