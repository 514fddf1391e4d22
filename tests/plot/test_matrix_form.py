import shutil
import subprocess

import pytest

from prspec.compiler.explain import write
from prspec.compiler.explain.matrices import MatrixForm
from prspec.compiler.explain.text import as_text
from prspec.compiler.explain.tree import equals
from prspec.compiler.stages import explain
from prspec.language import load_spec
from prspec.language.parser import parse

FORM = MatrixForm(symmetric={"S"}, numbers=())


@pytest.mark.parametrize(
    ("head", "body", "expected"),
    [
        ("u[i]", "sum(j, A[i,j]*v[j])", "u = Av"),
        ("u[i]", "sum(j, A[j,i]*v[j])", "u = Aᵀv"),
        ("u[i]", "sum(j, 2*v[j]*S[j,i])", "u = 2·Sv"),
        ("q", "sum(i, sum(j, v[j]*A[i,j]*u[i]))", "q = uᵀAv"),
        ("q", "sum(i, sum(j, A[i,j]*B[i,j]))", "q = tr(ABᵀ)"),
        ("B[i,j]", "A[i,j] - A[j,i] - u[i]*v[j]", "B = A − Aᵀ − uvᵀ"),
        ("B[i,j]", "u[j]*v[i]", "B = (uvᵀ)ᵀ"),
        ("q", "sum(i, log(u[i])) + sum(i, u[i]*v[i])", "q = Σ_i log(u_i) + uᵀv"),
    ],
)
def test_the_order_of_indices_decides_the_transposes(head, body, expected):
    assert as_text(FORM(equals(parse(head), parse(body)))) == expected


@pytest.mark.parametrize(
    "body", ["u[i]*v[i]", "i*u[i]", "u[i] + 1", "A[i,i]", "exp(u[i])", "sum(j, A[i,j])", "u[0]"]
)
def test_what_has_no_matrix_form_keeps_its_indices(body):
    equation = equals(parse("w[i]"), parse(body))
    assert FORM(equation) == equation


def derivation(name, format):
    spec = load_spec(name)
    return write(explain(spec), format)


def test_the_gaussian_reads_as_in_a_textbook():
    lines = {line.strip() for line in derivation("gaussian-ml", "text").splitlines()}
    assert {
        "q = (x − μ)ᵀΣ⁻¹(x − μ)",
        "g_c = xᵀWx + wᵀx + w₀",
        "W = −½·Σ⁻¹",
        "w = Σ⁻¹μ",
        "w₀ = −½·μᵀΣ⁻¹μ − ½·log(|Σ|) + log(P(c))",
    } <= lines


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no `pdflatex` on PATH")
@pytest.mark.parametrize("name", ["gaussian-bayes", "parzen", "knn", "svm-gaussian"])
def test_the_latex_of_other_families_compiles(name, tmp_path):
    (tmp_path / "d.tex").write_text(derivation(name, "latex"), encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "d.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout[-600:]
