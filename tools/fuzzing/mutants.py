"""Plant one fault at a time in a generated module, and see whether it is found."""

import ast
import copy
import signal
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy import sparse

import prspec
from fuzzing.fits import table_for
from fuzzing.interpreted import InterpretedKernels
from prspec.kernels.module import Kernels
from prspec.kernels.problem import Problem
from prspec.language import Spec, WeightedSpec
from prspec.language.means import lagrangian
from prspec.language.noise import noisy
from prspec.language.provenance import code_of
from prspec.training.build import kernels_of, source_of
from prspec.verify.families import checks_of

_STRICTER = {ast.LtE: ast.Lt, ast.Lt: ast.LtE, ast.GtE: ast.Gt, ast.Gt: ast.GtE}
_OPPOSITE = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq}


@dataclass
class Mutant:
    function: str
    kind: str
    change: str
    code: str


def _changes(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    def changed(**fields: Any) -> ast.AST:
        other = copy.copy(node)
        vars(other).update(fields)
        return other

    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as op):
            yield "sign", changed(op=_OPPOSITE[type(op)]())
            yield "dropped term", left
        case ast.BinOp(left, ast.Mult() | ast.Div()):
            yield "dropped term", left
        case ast.AugAssign(_, ast.Add() | ast.Sub() as op):
            yield "sign", changed(op=_OPPOSITE[type(op)]())
            yield "dropped term", ast.Pass()
        case ast.UnaryOp(ast.USub(), operand):
            yield "sign", operand
        case ast.Constant(float(value)):
            yield "constant", ast.Constant(value * 1.001 or 0.001)
        case ast.Constant(int(value)) if not isinstance(value, bool):
            yield "constant", ast.Constant(value + 1)
        case ast.Subscript(_, ast.Tuple([first, second])):
            yield "swapped indices", changed(slice=ast.Tuple([second, first], ast.Load()))
        case ast.Compare(_, [op]) if type(op) in _STRICTER | _OPPOSITE:
            yield "comparison", changed(ops=[(_STRICTER | _OPPOSITE)[type(op)]()])
        case ast.Call(ast.Name("range"), arguments):
            stop = min(len(arguments) - 1, 1)
            shorter = ast.BinOp(arguments[stop], ast.Sub(), ast.Constant(1))
            yield "loop bound", changed(args=[*arguments[:stop], shorter, *arguments[stop + 1 :]])


def mutants(source: str) -> Iterator[Mutant]:
    """Every single fault in the functions that are particular to the spec."""
    code = code_of(source)
    lines = code.encode().splitlines(keepends=True)
    starts = np.cumsum([0, *map(len, lines)])
    for function in ast.parse(code).body:
        if not isinstance(function, ast.FunctionDef):
            continue
        for node in ast.walk(function):
            for kind, new in _changes(node):
                first = starts[node.lineno - 1] + node.col_offset
                last = starts[node.end_lineno - 1] + node.end_col_offset
                text = f"({ast.unparse(new)})" if isinstance(new, ast.expr) else ast.unparse(new)
                mutated = code.encode()[:first] + text.encode() + code.encode()[last:]
                change = f"{lines[node.lineno - 1].decode().strip()}: {ast.unparse(node)} -> {text}"
                yield Mutant(function.name, kind, change, mutated.decode())


@contextmanager
def _time_limit(seconds: int = 20) -> Iterator[None]:
    def expire(*_: Any) -> None:
        raise TimeoutError

    previous = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _interpreted(spec: Spec) -> Kernels:
    return InterpretedKernels(spec, kernels_of(spec).generator, kernels_of)


def is_rejected(spec: Spec, mutant: Mutant, limits: dict[tuple[str, str], float]) -> bool:
    """Whether the checks that `prspec validate` makes refuse it. `limits` are the original's."""
    check = checks_of(spec).check
    # Only `steps` gives `rule` a part of the weights.
    names = {mutant.function, "steps"} if mutant.function == "rule" else {mutant.function}
    direct = [kernel for kernel in limits if kernel[0] in names]
    try:
        with _time_limit():
            kernels = _interpreted(spec).running(mutant.code)
            return any(
                check(kernels, *kernel).limit < limits[kernel] for kernel in direct or limits
            )
    except Exception:
        return True


def _copied(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_copied, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def calls_in_training(trained: Spec, spec: Spec) -> list[tuple[str, tuple[Any, ...]]]:
    """The kernel calls of real runs, on data that owe nothing to validation's probes.

    They are those of `spec`, which is the `trained` one or is made from it.
    """
    calls, get, counts = [], Kernels.get, Counter[Any]()

    def recording(kernels: Kernels, name: str, *layout: str) -> Any:
        function = get(kernels, name, *layout)
        if kernels is not kernels_of(spec):
            return function
        if isinstance(function, tuple):  # the steps of a loss over groups
            return tuple(recorded(step.__name__, step) for step in function)
        return recorded(name, function)

    def recorded(name: str, function: Any) -> Any:
        def record(*arguments: Any) -> Any:
            counts[name, run] += 1
            if counts[name, run] in (1, 2, 5):
                calls.append((name, _copied(arguments)))
            return function(*arguments)

        return record

    rng = np.random.default_rng(0)
    X, y = rng.poisson(1.0, (24, 5)).astype(float), np.arange(24) % 3
    real = X * rng.uniform(0.5, 1.5, X.shape)
    estimator = prspec.Regressor if spec.task == "regression" else prspec.Classifier
    given: dict[str, Any] = {}
    if isinstance(trained, WeightedSpec):
        _, target, _, _, columns, _ = table_for(trained, 5, 3, len(X))
        y = target if spec.several_targets or spec.grouped else y
        given = {"columns": columns} if columns else {}
    small = {name: 3 for name in ("hidden", "rank") if name in spec.constants}
    runs = [(X, None), (real, rng.uniform(0.5, 2, 24)), (sparse.csr_array(X), None)]
    # A call from compiled code could not be recorded.
    with patch.object(Kernels, "get", recording), patch.object(Problem, "compiled_terms", None):
        for run, (data, weight) in enumerate(runs):
            with suppress(prspec.DataError):  # not every rule takes sample weights
                model = estimator(trained, small, epochs=5)
                groups = {"groups": np.arange(len(X)) // 9} if spec.grouped and run else {}
                model.fit(data, y, sample_weight=weight, **given, **groups).predict(data, **given)
                if hasattr(model, "predict_proba"):
                    model.predict_proba(data, **given)
    return calls


def behaviour(code: str, calls: list[tuple[str, tuple[Any, ...]]]) -> list[Any]:
    """Each call's result, and its arguments afterwards."""
    module, results = InterpretedKernels.load(code, {}), []
    for name, arguments in calls:
        arguments = _copied(arguments)
        results += [getattr(module, name)(*arguments), *arguments]
    return results


def behaves_alike(mutant: Mutant, calls: list[Any], original: list[Any]) -> bool:
    def same(u: Any, v: Any) -> bool:
        if isinstance(u, tuple | list):
            return all(map(same, u, v))
        is_numeric = isinstance(u, np.ndarray | np.generic | int | float)
        if is_numeric and mutant.function == "log_densities_sparse":
            v = np.where(v == np.inf, u, v)  # the dense kernel takes these rows
        return not is_numeric or np.allclose(u, v, rtol=1e-9, atol=1e-12, equal_nan=True)

    try:
        with _time_limit():
            return same(original, behaviour(mutant.code, calls))
    except Exception:
        return False


def try_all(spec: Spec, every: int = 1) -> tuple[Counter[str], list[Mutant]]:
    """Counts of what became of the mutants, and those that passed validation."""
    # The kernels of a criterion with means are those of its Lagrangian.
    trained, spec = (
        spec,
        lagrangian(spec) if isinstance(spec, WeightedSpec) and spec.coupled else spec,
    )
    spec = noisy(spec) if isinstance(spec, WeightedSpec) and spec.noisy_formulas else spec
    validation, source = checks_of(spec), source_of(spec, everything=True)
    own = _interpreted(spec)
    wanted = validation.kernels_to_check(own, everything=True)
    limits = {kernel: validation.check(own, *kernel).limit for kernel in wanted}
    calls = calls_in_training(trained, spec)
    assert calls, "there is nothing to replay"
    original = behaviour(code_of(source), calls)
    tally, passed = Counter[str](), []
    for mutant in list(mutants(source))[::every]:
        if is_rejected(spec, mutant, limits):
            tally["rejected"] += 1
            continue
        verdict = "equivalent" if behaves_alike(mutant, calls, original) else "SURVIVED"
        tally[verdict] += 1
        passed.append(Mutant(mutant.function, verdict, mutant.change, ""))
    return tally, passed
