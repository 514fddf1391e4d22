"""The manual's examples are run, page by page, in a folder that has the files they mention."""

import contextlib
import io
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import regenerate
import yaml
from sklearn.datasets import load_iris

from prspec import cli
from prspec.language import load_spec

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").glob("*.md")) - {regenerate.GALLERY})]
#: A code block, with the paragraph before it.
BLOCK = re.compile(r"([^\n]*)\n\n```(\w+)\n(.*?)\n```", re.DOTALL)


def write_tables(folder):
    iris = load_iris(as_frame=True).frame.iloc[50:]
    iris = iris.rename(columns={"target": "species"}).replace({"species": {1: "no", 2: "yes"}})
    for name in ("visits", "train", "test", "later"):
        iris.to_csv(folder / f"{name}.csv", index=False)
    iris.drop(columns="species").to_csv(folder / "new.csv", index=False)
    iris.drop(columns="species").to_parquet(folder / "new.parquet", index=False)
    clicks = iris.rename(columns={"species": "clicked"}).astype({"clicked": str})
    clicks.to_csv(folder / "clicks.csv", index=False)
    (folder / "clicks").mkdir()
    clicks.to_parquet(folder / "clicks" / "part.0.parquet", index=False)


def run_command(line, monkeypatch):
    monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
    printed = io.StringIO()
    with pytest.raises(SystemExit) as ended, contextlib.redirect_stdout(printed):
        cli.main()
    assert not ended.value.code, line
    return printed.getvalue()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(os.environ, "MPLBACKEND", "agg")
    shutil.copytree(ROOT / "specs", tmp_path / "specs")
    write_tables(tmp_path)
    namespace = {}
    for lead, language, code in BLOCK.findall(page.read_text("utf-8")):
        if language in ("yaml", "csv") and (named := re.search(rf"`(\S+\.{language})`", lead)):
            (tmp_path / named[1]).write_text(code + "\n", "utf-8")
        if language == "yaml" and {"task", "extends"} & set(yaml.safe_load(code) or ()):
            (tmp_path / "example.yaml").write_text(code, "utf-8")
            assert load_spec(tmp_path / "example.yaml")
        elif language == "python":
            for optional in re.findall(r"^import (torch|onnxruntime)", code, re.MULTILINE):
                pytest.importorskip(optional)
            exec(code, namespace)
        elif language in ("sh", "console"):
            for line in re.findall(r"^(?:\$ )?(prspec .*)", code, re.MULTILINE):
                printed = run_command(line, monkeypatch)
            if language == "console":  # a transcript: what it shows must be what is printed
                shown = [row.split() for row in code.splitlines()[1:]]
                assert [row.split() for row in printed.splitlines()][: len(shown)] == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
        ]


def test_the_demo_is_the_readmes_spec_and_ends_cleanly(monkeypatch, capsys):
    spec = ROOT / "examples" / "savage.yaml"
    readme = PAGES[0].read_text("utf-8")
    assert spec.read_text("utf-8") in readme
    gradient = re.search(r"\*\*(∂.*?)\*\*", readme)[1]
    assert gradient in run_command(f"prspec derive {spec}", monkeypatch)
    run_command(f"prspec train {spec} sample:breast-cancer --standardize --cv 5", monkeypatch)
    assert "warning" not in capsys.readouterr().err.lower()


def test_the_gallery_is_up_to_date():
    assert regenerate.GALLERY.read_text("utf-8") == regenerate.gallery()
