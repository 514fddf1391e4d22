"""Set up a virtual environment in .venv, then run something in it. Needs only Python.

python tools/run.py demo          derive the README's spec, then train it
python tools/run.py test [ARGS]   run the tests
python tools/run.py setup [peers] only set up; `peers` adds the benchmark's
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def python(*arguments: str) -> None:
    if status := subprocess.call([PYTHON, *arguments], cwd=ROOT):
        sys.exit(status)


def install(*groups: str) -> None:
    """Install prspec and these dependency groups, unless this pyproject.toml's are there."""
    import tomllib

    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    stamp = ENVIRONMENT / hashlib.sha256(f"{ROOT}{project}{groups}".encode()).hexdigest()[:16]
    if stamp.exists():
        return
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    print("Installing into .venv ...", file=sys.stderr)
    known = tomllib.loads(project)["dependency-groups"]
    needs = (need for group in groups for need in known[group])
    # Most of these modules are never imported, and their bytecode would take a minute.
    python("-m", "pip", "install", "-q", "--no-compile", "-e", ".", *needs)
    stamp.touch()


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before anything is installed)
        sys.exit("prspec needs Python 3.11 or later")
    command, *rest = sys.argv[1:] or [""]
    if command == "demo":
        install()
        python("-m", "prspec", "derive", spec := "examples/savage.yaml")
        print(flush=True)
        python("-m", "prspec", "train", spec, "sample:breast-cancer", "--standardize", "--cv", "5")
    elif command == "test":
        install("dev")
        # There is a worker for each core already; BLAS's own threads would only spin.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        python("-m", "pytest", "-q", *(rest or ["-n", "logical", "--dist", "worksteal"]))
    elif command == "setup" and rest in ([], ["peers"]):
        install("dev", *rest)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
