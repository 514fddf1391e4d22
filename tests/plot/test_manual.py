import re
import shlex
from pathlib import Path

import matplotlib
import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "seeing.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_trace_in_the_manual_is_what_the_command_prints(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("points.csv").write_text(blocks("csv")[0])
    typed, _, printed = blocks("console")[0].partition("\n")
    assert command(*shlex.split(typed)[2:])[:2] == (0, printed)


@pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")
def test_the_manuals_figure_is_drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    exec(next(block for block in blocks("python") if "savefig" in block), {})
    assert Path("rules.pdf").read_bytes().startswith(b"%PDF")
