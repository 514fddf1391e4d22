import numpy as np
import pytest

from prspec.data import Encoder, read_dataset, read_test_dataset
from prspec.errors import DataError


def labelled(labels):
    return "x,y\n" + "".join(f"{i % 3},{label}\n" for i, label in enumerate(labels))


@pytest.mark.parametrize(
    "classes",
    [["-1", "+1"], ["01", "02", "10"], ["1.0", "2.0", "10.0"], ["1.1", "1.10"], ["EU", "NA", "SA"]],
)
def test_labels_stay_as_typed_and_numbers_sort_as_numbers(classes, file, either_reader):
    data = read_dataset(file(labelled(classes[::-1] * 4)))
    assert data.classes == classes
    assert data.y.tolist() == [classes[code] for code in data.codes] == classes[::-1] * 4


def test_spellings_of_one_label_are_one_class_unless_kept_apart(file):
    path = file(labelled(["1", "1", "1.0", "+1", "0"]))
    assert read_dataset(path).classes == ["0", "1"]
    assert read_dataset(path, categorical=["y"]).classes == ["0", "+1", "1", "1.0"]


def test_rows_with_no_label_are_left_out_and_counted(file, either_reader):
    data = read_dataset(file(labelled(["a", "b"] * 4 + ["", "NA", "?"])))
    assert len(data) == 8
    assert data.notes[0].startswith("Left out 3 rows with no `y`, counting `?`, `NA` as missing")


def test_the_user_decides_whether_na_is_a_class(file):
    codes, words = file(labelled(["NA", "EMEA", "APAC"] * 3)), file(labelled(["NA", "a", "b"]), "b")
    assert read_dataset(codes).classes == ["APAC", "EMEA", "NA"]
    assert "--missing NA" in read_dataset(codes).notes[0]
    assert read_dataset(codes, missing=["NA"]).classes == ["APAC", "EMEA"]
    assert read_dataset(words, classes=["b", "NA", "a"]).codes.tolist() == [1, 2, 0]
    assert read_dataset(file(labelled(["TRUE", "FALSE", "NA"]))).classes == ["FALSE", "TRUE"]


@pytest.mark.parametrize(
    "header, target",
    [("Label,a,b", "Label"), ("y,a,b", "y"), ("x,y,z", "z"), ("class,b,target", "target")],
)
def test_a_column_may_be_the_target_by_its_name(header, target, file):
    data = read_dataset(file(f"{header}\n0,1,1\n1,0,0\n"))
    assert (data.target_name, bool(data.notes)) == (target, target != "target")


@pytest.mark.parametrize("header", ["class,a,b", "label,target,b"])
def test_a_doubtful_target_is_asked_for(header, file):
    with pytest.raises(DataError, match="Say which with --target"):
        read_dataset(file(f"{header}\n0,1,1\n1,0,0\n"))


def test_codes_among_numbers_are_categories_or_an_id(file, either_reader):
    tickets = [f"{'PC ' if k > 7 and k % 3 else ''}{7001 + k * k}" for k in range(30)]
    rows = [f"{tickets[k % 30]},{['0', '1', '2', '3+'][k // 10]},{k % 2}\n" for k in range(40)]
    data = read_dataset(file("ticket,children,y\n" + "".join(rows)))
    names = Encoder.fit(data.features).feature_names
    assert names == ["children=0", "children=1", "children=2", "children=3+"]


def test_a_file_of_free_text_gives_that_as_the_cause(file):
    with pytest.raises(DataError, match=r"^Left out `text`, which has different text"):
        read_dataset(file("text,y\n" + "".join(f"call {k} now,{k % 2}\n" for k in range(30))))


def test_take_keeps_all_classes(file):
    part = read_dataset(file(labelled("abcabc"))).take([5, 1])
    assert (part.y.tolist(), part.codes.tolist(), part.classes) == (["c", "b"], [2, 1], list("abc"))
    assert part.features.columns["x"].tolist() == [2, 1]


def test_a_continuous_target_needs_regression(file):
    path = file(labelled([i / 4 for i in range(30)]))
    assert read_dataset(path, regression=True).y.tolist() == [i / 4 for i in range(30)]
    with pytest.raises(DataError, match="do not look like classes"):
        read_dataset(path)
    with pytest.raises(DataError, match="row 2, column `y`: `a` is not a number"):
        read_dataset(file(labelled("ab")), regression=True)


def test_columns_are_chosen_by_name_in_any_case_or_by_number(file):
    path = file("Kind,Body mass,age,remark\na,1,2,3\nb,4,5,oops\n")
    data = read_dataset(path, target="kind", drop=["body_mass", "4"])
    assert (data.target_name, data.features.names) == ("Kind", ["age"])
    assert read_dataset(path, drop=["remark"]).target_name == "age"
    with pytest.raises(DataError, match=r"no column `knd`\. Did you mean `Kind`"):
        read_dataset(path, target="knd")
    with pytest.raises(DataError, match="cannot be dropped"):
        read_dataset(path, target="Kind", drop=["1"])


def test_dates_that_a_spreadsheet_wrote_as_numbers_are_pointed_out(file):
    path = file("visit_date,update,y\n45301,1,a\n45377,5,b\n")
    (note,) = read_dataset(path).notes
    assert "`visit_date` is used as a number" in note
    assert not read_dataset(path, keep=["visit_date"]).notes


def test_ids_dates_and_free_text_are_left_out_unless_kept(file):
    rows = [
        f"{i % 20},{900 - 7 * i},{i % 3},{i * i},{i},n{i},2024-01-{i % 9 + 1:02},,{'ab'[i % 2]}\n"
        for i in range(40)
    ]
    path = file("row.names,PatientID,shop_id,index,t,name,day,blank,y\n" + "".join(rows))
    data = read_dataset(path)
    assert data.features.names == ["shop_id", "index", "t"]
    for name in ("row.names", "PatientID", "t", "name", "day", "blank"):
        assert sum(f"`{name}`" in note for note in data.notes) == 1
    assert "PatientID" in read_dataset(path, keep=["PatientID"]).features.names


def test_categorical_settles_a_column_of_numbers_and_words(file):
    path = file("doors,y\n2,a\n4,b\n2,b\n5more,a\n")
    with pytest.raises(DataError, match="--categorical"):
        read_dataset(path)
    fold = read_dataset(path, categorical=["doors"]).take([0, 1])
    assert Encoder.fit(fold.features).feature_names == ["doors=4"]


def test_a_test_file_gets_the_training_classes(file, either_reader):
    training = read_dataset(file(labelled(["-1", "+1", "2"] * 3)))
    test = read_test_dataset(file("Y,note,X\n" + "1.0,p,5\n-1,q,6\n7,r,7\n" * 3, "t.csv"), training)
    assert (test.classes, test.codes.tolist()) == (training.classes, [1, 0, -1] * 3)
    assert test.y.tolist() == ["+1", "-1", "7"] * 3
    assert test.notes == ["Labels that training never saw (`7`) count as errors, in 3 rows."]
    assert Encoder.fit(training.features).transform(test.features)[:3, 0].tolist() == [5, 6, 7]


@pytest.mark.parametrize(
    "text, name, message",
    [
        ("x,y\n1,yes\n", "t.csv", "the classes in training were `a`, `b`"),
        ("x,z\n1,a\n", "t.csv", "lacks 1 column of the training data: `y`"),
        ("1\n2\n", "t.csv", "must match by position"),
        ("a 1:2\n", "t.svm", "is a LIBSVM file, but the training data was a table"),
    ],
)
def test_a_test_file_that_does_not_fit_is_refused(text, name, message, file):
    with pytest.raises(DataError, match=message):
        read_test_dataset(file(text, name), read_dataset(file(labelled("abab"))))


def test_whole_numbers_beyond_float64_stay_different_labels(tmp_path):
    labels = 2**53 + np.arange(3)
    for name, y in (("train", labels[:2]), ("test", labels), ("alone", [1, labels[0]])):
        np.savez(tmp_path / f"{name}.npz", X=np.eye(len(y), 2), y=y)
    training = read_dataset(tmp_path / "train.npz")
    assert training.classes == ["9007199254740992", "9007199254740993"]
    assert read_test_dataset(tmp_path / "test.npz", training).codes.tolist() == [0, 1, -1]
    alone = read_dataset(tmp_path / "alone.npz")
    assert read_test_dataset(tmp_path / "test.npz", alone).codes.tolist() == [1, -1, -1]
