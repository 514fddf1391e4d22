import base64
import json
import os
import re
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import prspec
from prspec.language import load_spec

pytestmark = pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")

SCRIPT = "<script>document.title = 'ran'</script>"
AWKWARD = np.array([SCRIPT, "$x$ -- 中", "_under"])


def images(page):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    return [ElementTree.fromstring(base64.b64decode(data)) for data in found]


def text_of(page):
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", page)).split())


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        cwd=Path(prspec.__file__).parent.parent,
        capture_output=True,
        encoding="utf-8",
        check=True,
    ).stdout


def test_derive_compiles_nothing_and_needs_no_matplotlib(tmp_path):
    page = python(
        "import sys; sys.modules['matplotlib'] = None\n"
        "from numba.core import event\n"
        "from prspec.cli import app\n"
        "with event.install_recorder('numba:compile') as compiled:\n"
        "    app(['derive', 'perceptron', '--format', 'html'], standalone_mode=False)\n"
        "assert not compiled.buffer",
        PRSPEC_CACHE_DIR=str(tmp_path),
    )
    assert "have not been validated on this machine" in page
    assert "prspec build" in page
    assert "passed" not in text_of(page.partition("Generated code</h2>")[0])
    assert "needs the <code>plot</code> extra" in page
    assert "def steps" in text_of(page)


def test_the_page_shows_the_verdicts_that_the_cache_has(command):
    model = prspec.load("perceptron")
    _, page, _ = command("derive", "perceptron", "--format", "html")
    for verdict in model.verdicts:
        assert f"{verdict.subject} {verdict.probes} {verdict.worst_error:.1e} passed" in text_of(
            page
        )
    assert len(images(page)) == 1
    assert page == model.derivation("html")


def test_the_report_agrees_with_the_summary(command, write_table, blobs, tmp_path):
    data = write_table(blobs[0], blobs[1])
    test = write_table(blobs[0][:9], [0, 1, 2, 0, 1, 2, 0, 1, 7], file="test.csv")
    options = "--test", test, "--standardize", "--json", "--report", tmp_path / "r.html"
    status, out, _ = command("train", "logistic", data, *options)
    result, page = json.loads(out), (tmp_path / "r.html").read_text(encoding="utf-8")
    text = text_of(page)
    assert status == 0
    assert result["stop_reason"] in text
    assert f"Test accuracy {result['test_accuracy']:.2%}" in text
    assert " ".join(f"{w:.6g}" for w in result["weights"]["w"][1]) in text
    assert "another class 0 0 1" in text
    assert len(images(page)) == 9
    assert "left out" not in text


@pytest.mark.parametrize(
    ("spec", "shown"),
    [("svm-gaussian", "margins and support vectors"), ("gaussian-ml", "Class densities")],
)
def test_other_families_get_their_own_plots(blobs, tmp_path, spec, shown):
    prspec.save_report(prspec.Classifier(spec).fit(*blobs), *blobs, tmp_path / "r.html")
    text = text_of((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert shown in text
    assert "passed" in text
    assert "left out" not in text


def test_two_weights_get_their_path(command, write_table, tmp_path):
    data = write_table([[-1], [0.5], [2], [3]], list("aabb"))
    command("train", "perceptron", data, "--report", tmp_path / "r.html")
    assert "The path of the weights" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_without_matplotlib_the_report_has_the_numbers(blobs, tmp_path, monkeypatch):
    model = prspec.Classifier("logistic").fit(*blobs)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    prspec.save_report(model, *blobs, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    first_row = np.bincount(model.predict(blobs[0][::3]), minlength=3)
    assert not images(page)
    assert "needs the <code>plot</code> extra" in page
    assert f"decided 0 1 2 0 {' '.join(map(str, first_row))}" in text_of(page)


def test_a_bad_path_fails_before_training(command, write_table, blobs, tmp_path, monkeypatch):
    data, other = write_table(*blobs), write_table(*blobs, file="other.csv")
    before = Path(other).read_bytes()
    monkeypatch.setattr("prspec.training.fit", lambda *_: pytest.fail("training began"))
    for options, cause in [
        ([tmp_path / "absent" / "r.html"], "there is no folder"),
        ([data], "is an input"),
        ([other], "left alone"),
        ([tmp_path / "m", "--out", tmp_path / "m"], "both name"),
    ]:
        status, _, err = command("train", "logistic", data, "--report", *options)
        assert (status, cause in err) == (2, True)
    assert Path(data).read_bytes() == Path(other).read_bytes() == before


def test_a_spec_in_a_cell_displays_its_equations():
    cell = {**load_spec("perceptron").document, "description": f"From $5 to $6. {SCRIPT}"}
    shown = prspec.load(cell)._repr_markdown_()
    description = shown.split("\n\n")[1]
    assert r"\mathbf{a} \leftarrow \mathbf{a} + \eta" in shown
    assert "$" not in description
    assert "<script>" not in description
    assert "Validated" in shown


_MEASURE = """<!DOCTYPE html><iframe src="r.html" width="900" height="900" onload="
  const page = this.contentDocument, box = element => element.getBoundingClientRect();
  const all = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    scripts: all('script').length,
    links: all('[src], [href]')
      .map(e => (e.getAttribute('src') ?? e.getAttribute('href')).slice(0, 5)),
    stacked: all('mfrac').map(f => box(f.children[0]).bottom <= box(f.children[1]).top),
    images: all('img').map(image => image.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no `chromium` on PATH")
def test_in_a_browser_equations_are_typeset_offline_and_text_stays_text(blobs, tmp_path):
    spec = {**load_spec("logistic").document, "description": f"Mine. {SCRIPT}"}
    X, y = blobs[0], AWKWARD[blobs[1]]
    prspec.save_report(prspec.Classifier(spec).fit(X, y), X, y, tmp_path / "r.html")
    # The page forbids scripts, so a second local page frames it and takes the measurements.
    (tmp_path / "measure.html").write_text(_MEASURE)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run(
        ["chromium", *flags, (tmp_path / "measure.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        check=True,
    ).stdout
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (seen["title"], seen["scripts"], seen["overflow"]) == ("logistic", 0, 0)
    assert f"Mine. {SCRIPT}" in seen["text"]
    assert ", ".join(sorted(AWKWARD)) in seen["text"]
    assert "\\frac" not in seen["text"]
    assert len(seen["stacked"]) > 5 and all(seen["stacked"])
    assert len(seen["images"]) == 8 and all(seen["images"])
    assert set(seen["links"]) == {"data:", "#part"}


@pytest.mark.slow
def test_a_page_has_what_columns_and_several_targets_leave_meaningful(blobs, multi_ridge, tmp_path):
    X, y = blobs
    exposure, labels = 1 + np.arange(60) % 4, np.c_[y == 1, y > 0]
    cases = {
        "false positives": (prspec.Classifier("multilabel-logistic"), labels, None),
        "Predictions on the test": (prspec.Regressor("poisson-rate"), y, {"exposure": exposure}),
        "w0, by target": (prspec.Regressor(multi_ridge), X[:, ::-1], None),
    }
    for phrase, (model, target, columns) in cases.items():
        model.fit(X, target, columns=columns)
        path = tmp_path / "page.html"
        prspec.save_report(model, X, target, path, columns=columns, test=(X, target, columns))
        text = text_of(path.read_text("utf-8"))
        assert phrase in text and "A plot is left out" not in text
