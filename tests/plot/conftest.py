import numpy as np
import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    return Figure(figsize=(7.2, 4.6), layout="constrained").add_subplot()


@pytest.fixture(scope="session")
def blobs():
    """Three overlapping classes in the plane."""
    y = np.arange(60) % 3
    X = np.array([[0, 0], [3, 0.5], [1, 3]])[y] + np.random.default_rng(0).normal(size=(60, 2))
    return X, y


@pytest.fixture
def write_table(tmp_path):
    def write(X, y, names=None, file="data.csv"):
        import pandas as pd

        frame = pd.DataFrame(X, columns=names or [f"f{i}" for i in range(np.shape(X)[1])])
        frame.assign(kind=y).to_csv(tmp_path / file, index=False)
        return str(tmp_path / file)

    return write


@pytest.fixture
def command(capsys, monkeypatch):
    """Run the command line in this process: the status, standard output and standard error."""
    from prspec.cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["prspec", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code, *capsys.readouterr())

    return run
