"""Files whose numbers would silently mean something else."""

import numpy as np
import pandas as pd
import pytest

from prspec import DataError
from prspec.data import Encoder, read_dataset, read_test_dataset

VALUES = [17.5, 20.0, 3.5, 41.0, 8.5, 30.0]


def written(path, form, values=VALUES):
    path.write_text("x,t\n" + "".join(f"{form.format(v)},{k}\n" for k, v in enumerate(values)))
    return path


@pytest.mark.parametrize(("first", "later"), [("{}%", "{}"), ("{}", "{}%"), ("${}", "£{}")])
def test_a_later_file_in_another_unit_is_refused(tmp_path, first, later):
    training = read_dataset(written(tmp_path / "a.csv", first), regression=True)
    encoder = Encoder.from_json(Encoder.fit(training.features).to_json())
    with pytest.raises(DataError, match="but the training data held"):
        read_test_dataset(written(tmp_path / "b.csv", later), training)
    with pytest.raises(DataError, match="but the training data held"):
        encoder.transform_any(tmp_path / "b.csv")


@pytest.mark.parametrize(("first", "scale"), [("{}%", 0.01), ("${}", 1)])
def test_plain_numbers_of_the_same_scale_are_taken(tmp_path, first, scale):
    training = read_dataset(written(tmp_path / "a.csv", first), regression=True)
    encoder, values = Encoder.fit(training.features), np.multiply(VALUES, scale)
    for path in (tmp_path / "a.csv", written(tmp_path / "b.csv", "{}", values)):
        np.testing.assert_allclose(encoder.transform_any(path)[:, 0], values)


def test_durations_with_other_ticks_are_refused(tmp_path):
    for tick in ("us", "ns"):
        times = pd.to_timedelta(VALUES, unit="s").astype(f"timedelta64[{tick}]")
        pd.DataFrame({"x": times, "t": VALUES}).to_parquet(tmp_path / f"{tick}.parquet")
    training = read_dataset(tmp_path / "us.parquet", regression=True)
    assert len(read_test_dataset(tmp_path / "us.parquet", training)) == 6
    with pytest.raises(DataError, match=r"timedelta64\[ns\].*timedelta64\[us\]"):
        read_test_dataset(tmp_path / "ns.parquet", training)


@pytest.mark.parametrize("separator", ";\t")
def test_a_decimal_comma_before_columns_of_words_parts_no_cells(tmp_path, separator):
    frame = pd.DataFrame({"dose": VALUES, "sex": [*"mfmfmf"], "result": ["no", "yes"] * 3})
    frame.to_csv(tmp_path / "a.csv", sep=separator, decimal=",", index=False)
    assert read_dataset(tmp_path / "a.csv").features.columns["dose"].tolist() == VALUES


@pytest.mark.parametrize("label", ["", "Gesamt"])
def test_a_row_of_sums_is_left_out_under_any_name(tmp_path, label):
    rows = [f"shop,{value},{k + 10}" for k, value in enumerate(VALUES)]
    (tmp_path / "a.csv").write_text("\n".join(["kind,x,t", *rows, f"{label},{sum(VALUES)},75"]))
    assert len(read_dataset(tmp_path / "a.csv", regression=True)) == 6


def test_a_point_beside_a_euro_sign_may_part_thousands(tmp_path):
    (tmp_path / "a.tsv").write_text("x\tt\n1.234 €\t1\n999 €\t2\n2.500 €\t4\n")
    with pytest.raises(DataError, match="thousands separator"):
        read_dataset(tmp_path / "a.tsv", regression=True)
