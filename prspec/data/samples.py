"""The data sets that scikit-learn ships, read from its files: importing it takes a second."""

import importlib.util
from pathlib import Path

import numpy as np

from prspec.data.table import Column, Table, Text
from prspec.errors import DataError
from prspec.wording import listed, quoted

_NUCLEUS = [
    *("radius", "texture", "perimeter", "area", "smoothness", "compactness", "concavity"),
    *("concave points", "symmetry", "fractal dimension"),
]
_FEATURES = {
    "iris": [f"{part} {size} (cm)" for part in ("sepal", "petal") for size in ("length", "width")],
    "wine": [
        *("alcohol", "malic_acid", "ash", "alcalinity_of_ash", "magnesium", "total_phenols"),
        *("flavanoids", "nonflavanoid_phenols", "proanthocyanins", "color_intensity", "hue"),
        *("od280/od315_of_diluted_wines", "proline"),
    ],
    "breast-cancer": [
        form.format(name) for form in ("mean {}", "{} error", "worst {}") for name in _NUCLEUS
    ],
    "digits": [f"pixel_{row}_{column}" for row in range(8) for column in range(8)],
    "diabetes": ["age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6"],
}
_FILES_WITH_CLASS_NAMES = {
    "iris": "iris.csv",
    "wine": "wine_data.csv",
    "breast-cancer": "breast_cancer.csv",
}
SAMPLE_NAMES = tuple(_FEATURES)


def read_sample(name: str) -> Table:
    key = name.lower().replace("_", "-")
    if key not in _FEATURES:
        raise DataError(f"There is no sample {quoted(name)}. There are {listed(SAMPLE_NAMES)}.")
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise DataError("The samples come with scikit-learn: pip install scikit-learn")
    folder = Path(package.origin).parent / "datasets" / "data"

    target: Column
    if key == "diabetes":
        raw = np.loadtxt(folder / "diabetes_data_raw.csv.gz")
        features = (raw - raw.mean(axis=0)) / raw.std(axis=0) / len(raw) ** 0.5
        target = np.loadtxt(folder / "diabetes_target.csv.gz")
    elif key == "digits":
        rows = np.loadtxt(folder / "digits.csv.gz", delimiter=",")
        features, target = rows[:, :-1], rows[:, -1]
    else:
        first, *lines = (folder / _FILES_WITH_CLASS_NAMES[key]).read_text("utf-8").splitlines()
        rows = np.loadtxt(lines, delimiter=",")
        features = rows[:, :-1]
        target = Text(tuple(first.split(",")[2:]), rows[:, -1].astype(np.intp))
    return Table.of(f"sample:{key}", [*_FEATURES[key], "target"], [*features.T, target])
