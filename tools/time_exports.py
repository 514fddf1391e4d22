"""Time one prediction in C, ONNX Runtime and `predict`: `python tools/time_exports.py [SPEC...]`.

The models are fitted to scikit-learn's digits. The C is built with -O2 and called from a loop in C;
the other two are called from Python. Each figure is the least of five runs on one thread.
"""

import ctypes
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from sklearn.datasets import load_digits

import prspec
from prspec.api.export.runtimes import compiled

_LOOP = """
void predict_all(const double *X, int rows, int width, double *out)
{
    for (int row = 0; row < rows; row++) model_predict(X + row * width, out + row);
}
"""


def microseconds(spec: str, X: np.ndarray, y: np.ndarray, folder: Path) -> list[float]:
    model = prspec.Classifier(spec, n_jobs=1).fit(X, y)
    for suffix in ("c", "onnx"):
        prspec.export(model, folder / f"model.{suffix}")
    library = compiled((folder / "model.c").read_text("utf-8") + _LOOP, "-O2")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    rows, out = X[:300], np.empty(300)

    def in_c() -> object:
        first, last = (ctypes.c_void_p(array.ctypes.data) for array in (rows, out))
        library.predict_all(first, *rows.shape, last)
        return out

    runs: list[Callable[[], object]] = [
        in_c,
        lambda: [session.run(["label"], {"X": row})[0][0] for row in rows[:, None]],
        lambda: [model.predict(row)[0] for row in rows[:, None]],
    ]
    times, expected = np.empty((5, len(runs))), model.predict(rows)
    for repeat, place in np.ndindex(times.shape):
        start = time.process_time()
        labels = runs[place]()
        times[repeat, place] = time.process_time() - start
        assert np.array_equal(labels, expected)
    return (times.min(axis=0) / len(rows) * 1e6).tolist()


def main() -> None:
    warnings.simplefilter("ignore")
    X, y = load_digits(return_X_y=True)
    print("| Spec | C | ONNX Runtime | `predict` |\n|---|---|---|---|")
    for spec in sys.argv[1:] or ("softmax", "mlp", "gaussian-shared", "svm-gaussian"):
        with tempfile.TemporaryDirectory() as folder:
            times = microseconds(spec, np.ascontiguousarray(X / 16), y, Path(folder))
        print(f"| `{spec}` | {' | '.join(f'{t:.1f} µs' for t in times)} |", flush=True)


if __name__ == "__main__":
    main()
