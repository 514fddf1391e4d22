"""adelie needs NumPy 1, so it runs in an environment of its own: a path for each line of input."""

import sys
from pathlib import Path

import numpy as np


def main(folder: Path, family: str, threads: int) -> None:
    import adelie

    X, y, values = (np.load(folder / f"{name}.npy") for name in ("X", "y", "values"))
    X, given = np.asfortranarray(X), {"early_exit": False, "progress_bar": False}
    for _ in sys.stdin:
        loss = getattr(adelie.glm, family)(y)
        state = adelie.grpnet(X, loss, lmda_path=values, n_threads=threads, **given)
        np.save(folder / "path.npy", np.column_stack([state.betas.toarray(), state.intercepts]))
        print(flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
