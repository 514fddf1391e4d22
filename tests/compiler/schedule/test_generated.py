import ast
import os
import subprocess
import sys

import numpy as np
import pytest
from fuzzing.interpreted import InterpretedKernels

import prspec
from prspec.compiler.ir.tree import variables_in
from prspec.compiler.schedule.weighted import module
from prspec.compiler.stages import Generator, generate
from prspec.kernels.stepper import RuleState, Stepper
from prspec.language import load_spec
from prspec.language.provenance import code_of
from prspec.training.build import kernels_of, source_of
from prspec.verify.weighted.cases import Cases


def test_is_the_same_whatever_the_hash_seed():
    script = (
        "from prspec.compiler.stages import generate;"
        "from prspec.language import load_spec;"
        "print(ascii([generate(load_spec(name)) for name in ('mlp', 'focal', 'relaxation')]))"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": s}
        )
        for s in "12"
    }
    assert len(outputs) == 1


def test_imports_only_math_numpy_and_the_shared_helpers():
    nodes = list(ast.walk(ast.parse(source_of(load_spec("mlp")))))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [node.names[0].name for node in nodes if isinstance(node, ast.Import)]
    assert set(modules) <= {"math", "numpy", "prspec.kernels.support"}


def test_keeps_the_authors_names_and_equations():
    source = source_of(load_spec("backprop"))
    assert "# h[j] = sigmoid(net[j])" in source
    assert "h[j] = sigmoid(net[j])\n" in source.replace("# h[j]", "")


def test_a_constants_value_and_the_name_leave_the_code_alone():
    other = load_spec({"extends": "focal", "name": "other", "constants": {"gamma": 3}})
    assert code_of(generate(other)) == code_of(generate(load_spec("focal")))


def test_a_description_stays_text():
    hostile = 'x """\nraise SystemExit\n""" \\N{ \\'
    tree = ast.parse(generate(load_spec({"extends": "perceptron", "description": hostile})))
    assert "raise SystemExit" in ast.get_docstring(tree)
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(tree))


def test_an_authors_names_do_not_collide_with_pythons_or_the_generators():
    constants = {"lambda": 2, "range": 3, "X": 0.5, "None": 1, "kernel": 1, "φ": 1, "ϕ": 5}
    spec = {
        "task": "regression",
        "constants": constants,
        "discriminant": {
            "weights": {"rows[row]": 0, "weights": 0},
            "g": "sum(for, rows[for]*x[for])*None + weights*kernel",
        },
        "criterion": {"dg": "X*(t - g)", "loss": "lambda*dg^2/range + φ - ϕ"},
        "update": {"protocol": "online", "rule": {"new": "grad", "a": "a - new"}},
    }
    model = prspec.Regressor(spec).fit([[2.0]], [3.0])
    np.testing.assert_allclose([model.weights_["rows"][0], model.weights_["weights"]], [2, 1])
    assert model.criterion_ == pytest.approx(2 * 1 / 3 - 4)


@pytest.mark.parametrize(
    ("loss", "update", "message"),
    [
        ("where(z*g <= 0, 1, 0)", "gradient-descent", "zero everywhere"),
        ("(1 - z*sign(g))/2", "auto", "zero everywhere"),
        ("max(0, -z*g)", "newton", "H is zero"),
    ],
)
def test_a_criterion_without_what_its_update_needs_is_refused(loss, update, message):
    with pytest.raises(prspec.SpecError, match=message):
        prspec.load({"extends": "perceptron", "criterion": {"loss": loss}, "update": update})


def test_a_file_holds_what_the_update_runs_and_what_predicts():
    def functions(**options):
        tree = ast.parse(source_of(load_spec("perceptron"), **options))
        return [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]

    assert functions() == ["steps", "scores"]
    assert {"loss_gradient", "steps_sparse"} < set(functions(everything=True))


@pytest.mark.parametrize("name", ["backprop", "mlp", "kesler", "rbf-network"])
def test_each_variable_of_the_loop_tree_holds_what_its_type_says(name):
    spec, seen = load_spec(name), {}
    kernels, functions = (
        InterpretedKernels(spec, Generator(spec), kernels_of),
        module(spec).functions,
    )

    def note_locals(frame, event, _):
        if (
            event == "return"
            and frame.f_code.co_name in functions
            and frame.f_code.co_filename == "<generated>"
        ):
            seen.setdefault(frame.f_code.co_name, {}).update(frame.f_locals)

    sys.setprofile(note_locals)
    try:
        problem = Cases(spec, "loss").ordinary(1).problem(kernels, "float64")
        state = RuleState.start(problem, spec.rule, np.full(problem.size, -0.1))
        Stepper(problem, spec.rule, 2).run(state, problem.samples.rows)
        problem.hessian_times(state.weights, state.weights)
    finally:
        sys.setprofile(None)
    kinds = {"real": "f", "feature": "f", "integer": "iu", "boolean": "b"}
    assert sum(map(len, seen.values())) > 25
    for function, values in seen.items():
        for variable in variables_in(functions[function]().body):
            if variable.name in values:
                value = np.asarray(values[variable.name])
                assert value.dtype.kind in kinds[variable.scalar], (function, variable)
                assert value.ndim == variable.rank, (function, variable)
