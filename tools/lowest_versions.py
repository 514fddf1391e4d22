"""Run the tests on the lowest versions that pyproject.toml allows. Needs only Python.

Arguments that are not listed here go to pytest.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
#: CVXPY's solvers come late to a new Python, and JAX needs a new NumPy, so their tests skip.
_NOT_FOR_TESTS = "cvxpy", "jax", "mypy", "ruff"


def requirements(lowest: bool) -> list[str]:
    """prspec's own, with its extras, and the tools for testing at whatever versions fit them."""
    file = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    project = file["project"]
    groups = project["dependencies"], *project["optional-dependencies"].values()
    own = [need.replace(">=", "==") if lowest else need for group in groups for need in group]
    return own + [need for need in file["dependency-groups"]["dev"] if need not in _NOT_FOR_TESTS]


def run(*command: str | Path) -> None:
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--python", default=sys.executable, help="the Python to test on")
    parser.add_argument("--newest", action="store_true", help="take the newest versions instead")
    options, for_pytest = parser.parse_known_args()

    needs = requirements(lowest=not options.newest)
    key = hashlib.sha256(f"{options.python}{needs}".encode()).hexdigest()[:12]
    folder = Path(tempfile.gettempdir(), f"prspec-versions-{key}")
    folder.mkdir(0o700, exist_ok=True)
    if os.name != "nt" and folder.stat().st_uid != os.getuid():
        sys.exit(f"{folder} belongs to another user. Set TMPDIR to a folder of your own.")
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    print(f"The environment is in {folder}.", file=sys.stderr)
    if not python.with_name("uv").with_suffix(python.suffix).exists():
        run(options.python, "-m", "venv", folder)
        # pip gives up before it finds versions of the tools that fit the old libraries.
        run(python, "-m", "pip", "install", "-q", "uv")
    run(python, "-m", "uv", "pip", "install", "-q", "--python", python, "-e", ".", *needs)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ["PRSPEC_CACHE_DIR"] = str(folder / "cache")
    run(python, "-m", "pytest", "-q", *(for_pytest or ["-n", "logical", "--dist", "worksteal"]))


if __name__ == "__main__":
    main()
