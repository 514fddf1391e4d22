"""Install prspec into a clean environment outside the checkout, and use it there.

    python tools/check_wheel.py          from a wheel built from the working tree
    python tools/check_wheel.py --git    from the checkout's git URL, that is, its last commit

The environment is made read-only. Since root ignores that, it must also be unchanged afterwards.
"""

import argparse
import json
import os
import stat
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
IN_PYTHON = """
import prspec
print(prspec.__file__)
print(*prspec.load_model("iris.prspec").predict([[5.0, 3.5, 1.4, 0.2]]))
"""


def run(*command: str | Path, status: int = 0, **how: object) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **how)
    require(done.returncode == status, f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done


def require(holds: bool, complaint: str) -> None:
    if not holds:
        sys.exit(f"The installed package fails: {complaint}")


def install(environment: Path, *, from_git: bool) -> Path:
    """Returns the folder of the environment's programs."""
    venv.create(environment, symlinks=os.name != "nt")
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    pip = sys.executable, "-m", "pip", "--disable-pip-version-check"
    source: str | Path = f"git+{ROOT.as_uri()}"
    if not from_git:
        run(*pip, "wheel", "--no-deps", "--wheel-dir", environment.parent, ROOT)
        (source,) = environment.parent.glob("prspec-*.whl")
    run(*pip, "--python", environment, "install", "--no-compile", source)
    return programs


def freeze(folder: Path) -> None:
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))


def snapshot(folder: Path) -> set[tuple[Path, int]]:
    """A folder's time changes even if a file was made in it and removed again."""
    return {(path, path.lstat().st_mtime_ns) for path in (folder, *folder.rglob("*"))}


def use(programs: Path, home: Path) -> None:
    variables = {"PRSPEC_CACHE_DIR": home / "cache", "PYTHONPYCACHEPREFIX": home / "bytecode"}
    how = {"cwd": home, "env": os.environ | {name: str(path) for name, path in variables.items()}}

    def prspec(*arguments: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        return run(programs / "prspec", *arguments, status=status, **how)

    listed = {line.partition("  ")[0] for line in map(str.strip, prspec("list").stdout.split("\n"))}
    missing = {path.stem for path in (ROOT / "specs").rglob("*.yaml")} - listed
    require(not missing, f"it lacks the specs {sorted(missing)}")

    trained = prspec("train", "perceptron", "sample:iris", "--out", "iris.prspec", "--json")
    accuracy = json.loads(trained.stdout)["train_accuracy"]
    labels = prspec("predict", "iris.prspec", "sample:iris").stdout.split()[1:]
    truth = [name for name in ("setosa", "versicolor", "virginica") for _ in range(50)]
    right = sum(label == true for label, true in zip(labels, truth, strict=True))
    require(right >= 90 and right / 150 == accuracy, f"{right} of 150 right; train said {accuracy}")

    location, label = run(programs / "python", "-c", IN_PYTHON, **how).stdout.splitlines()
    require(Path(location).is_relative_to(programs.parent), f"Python imported {location}")
    require(label == "setosa", f"the loaded model calls a setosa {label}")

    prspec("new", "mine")
    prspec("derive", "mine.yaml")
    (home / "book.xlsx").write_bytes(b"PK")
    complaint = prspec("train", "mine.yaml", "book.xlsx", status=2).stderr
    require("pip install" in complaint and "[xlsx]" in complaint, f"no extra named in: {complaint}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--git", action="store_true", help="install from the local git URL")
    from_git = parser.parse_args().git
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "NUMBA_CACHE_DIR"):
        os.environ.pop(name, None)  # each would hide a fault
    with tempfile.TemporaryDirectory(prefix="prspec-install-") as temporary:
        environment, home = (Path(temporary).resolve() / name for name in ("environment", "home"))
        home.mkdir()
        programs = install(environment, from_git=from_git)
        freeze(environment)
        before = snapshot(environment)
        use(programs, home)
        changed = sorted({str(path) for path, _ in before ^ snapshot(environment)})
        require(not changed, f"it wrote to its install folder: {changed[:5]}")
    print(f"prspec works from {'its git URL' if from_git else 'a wheel'}, in a read-only install.")


if __name__ == "__main__":
    main()
