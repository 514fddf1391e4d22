"""Print a predictor's statements as an ONNX graph, in which each loop is an axis of a tensor."""

import math
import string
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import onnx
import sympy as sp
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from prspec.arrays import Vector
from prspec.compiler.explain.algebra import equation
from prspec.compiler.ir.definitions import definition
from prspec.compiler.ir.functions import Primitive
from prspec.compiler.ir.program import Statement
from prspec.compiler.ir.standalone import Field, Predictor
from prspec.compiler.ir.symbols import Clip, Index, Read, Where, Within, size_named

_ROW = Index("#row", "#rows")
#: The functions that ONNX Runtime computes in float64, with all their digits.
_NATIVE = {name.lower(): name for name in ("Exp", "Log", "Sin", "Tanh", "Abs", "Sign")}
_TESTS = {"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual", "==": "Equal"}
_OPSETS = {"": 17, "ai.onnx.ml": 2}


class _Tensor(NamedTuple):
    """Its elements are float64, indices too, or else the truth of a condition."""

    name: str
    axes: tuple[Index, ...] = ()


class _Array(NamedTuple):
    name: str
    shape: tuple[int, ...]
    per_row: bool


def output_names(predictor: Predictor) -> list[str]:
    decision = "value" if predictor.regression else "label"
    return [decision if kind == "predict" else kind for kind in predictor.outputs]


def model(predictor: Predictor) -> bytes:
    graph = _Graph(predictor)
    for statement in predictor.statements:
        graph.compute(statement)
    outputs = []
    for name, output in zip(output_names(predictor), predictor.outputs.values(), strict=True):
        array, kind = graph.arrays[output.name], TensorProto.DOUBLE
        result = array.name
        if name == "label":
            result, kind = graph.node("Cast", result, to=TensorProto.INT64), TensorProto.INT64
        if name == "label" and predictor.labels is not None:
            labels = _with_no_label(predictor.labels)
            kind = helper.np_dtype_to_tensor_dtype(labels.dtype)
            result = graph.node("Gather", graph.constant(labels, "labels"), result)
        graph.nodes.append(helper.make_node("Identity", [result], [name]))
        outputs.append(helper.make_tensor_value_info(name, kind, ["n", *array.shape]))
    used = {name for node in graph.nodes for name in node.input}
    constants = [constant for constant in graph.constants if constant.name in used]
    made = helper.make_model(
        helper.make_graph(graph.nodes, "prspec", graph.inputs, outputs, constants),
        ir_version=8,
        opset_imports=[
            helper.make_opsetid(domain, _OPSETS[domain])
            for domain in sorted({node.domain for node in graph.nodes})
        ],
        producer_name="prspec",
        doc_string=predictor.title,
    )
    onnx.checker.check_model(made)
    return bytes(made.SerializeToString())


def _with_no_label(labels: Vector) -> Vector:
    """With a last one for the rows that have no score."""
    values = np.array(labels.tolist())
    if values.dtype.kind in "bi":
        return np.append(values.astype(np.int64), np.iinfo(np.int64).min)
    if values.dtype.kind == "f":
        return np.append(values, np.nan)
    return np.array([*map(str, labels), ""], object)


class _Graph:
    def __init__(self, predictor: Predictor) -> None:
        self._sizes, self._taken = predictor.sizes, {*output_names(predictor)}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self._made: dict[object, str] = {}
        #: The current statement's name and axes.
        self._owner, self._scope = "input", [_ROW]
        names = [self._fresh(field.name) for field in predictor.fields]
        parts = [*map(self._input, names, predictor.fields)]
        row = self.node("Concat", *parts, axis=1) if parts[1:] else parts[0]
        width = sum(field.width or 1 for field in predictor.fields)
        self.arrays = {predictor.row: _Array(row, (width,), True)}
        self._rows = self.node("Shape", row, end=1)
        for name, values in predictor.stored.items():
            stored = self.constant(values.astype(np.float64), name.lstrip("#"))
            self.arrays[name] = _Array(stored, values.shape, False)

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _input(self, name: str, field: Field) -> str:
        kind = TensorProto.DOUBLE if field.codes is None else TensorProto.STRING
        shape: list[str | int] = ["n", field.width] if field.width else ["n"]
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        if field.codes is not None:
            keys, codes = tuple(field.codes), tuple(field.codes.values())
            table = {"keys_strings": keys, "values_int64s": codes, "domain": "ai.onnx.ml"}
            name = self.node(
                "Cast", self.node("LabelEncoder", name, **table), to=TensorProto.DOUBLE
            )
        return name if field.width else self.node("Unsqueeze", name, self._whole([1]))

    def constant(self, values: ArrayLike, name: str = "") -> str:
        array = np.asarray(values)
        key = name or (array.dtype, array.shape, array.tobytes())
        if name or key not in self._made:
            self._made[key] = self._fresh(name or f"constant{len(self.constants)}")
            self.constants.append(numpy_helper.from_array(array, self._made[key]))
        return self._made[key]

    def _whole(self, values: Iterable[int]) -> str:
        return self.constant(np.array([*values], np.int64))

    def _number(self, value: float) -> _Tensor:
        return _Tensor(self.constant(float(value)))

    def node(self, operator: str, *inputs: str, **attributes: object) -> str:
        """The same operation on the same inputs is made once."""
        if (key := (operator, inputs, *attributes.items())) not in self._made:
            name = self._made[key] = self._fresh(f"{self._owner}/{operator}{len(self.nodes)}")
            self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return self._made[key]

    def _aligned(self, tensor: _Tensor, axes: Sequence[Index]) -> str:
        """Ready to be broadcast to `axes`."""
        name, own = tensor.name, [axis for axis in axes if axis in tensor.axes]
        if tuple(own) != tensor.axes:
            name = self.node("Transpose", name, perm=tuple(map(tensor.axes.index, own)))
        spanned = axes[axes.index(own[0]) :] if own else ()
        new = [place for place, axis in enumerate(spanned) if axis not in own]
        return self.node("Unsqueeze", name, self._whole(new)) if new else name

    def _apply(self, operator: str, *operands: _Tensor) -> _Tensor:
        axes = tuple(axis for axis in self._scope if any(axis in u.axes for u in operands))
        return _Tensor(self.node(operator, *(self._aligned(u, axes) for u in operands)), axes)

    def _chain(self, operator: str, operands: Iterable[_Tensor]) -> _Tensor:
        return reduce(lambda left, right: self._apply(operator, left, right), operands)

    def _spread(self, tensor: _Tensor, axes: Sequence[Index]) -> str:
        """With exactly these axes."""
        name = self._aligned(tensor, axes)
        if len(tensor.axes) == len(axes):
            return name
        shape = self._whole(self._sizes[axis.size] for axis in axes if axis != _ROW)
        shape = self.node("Concat", self._rows, shape, axis=0) if _ROW in axes else shape
        return self.node("Expand", name, shape)

    def compute(self, statement: Statement) -> None:
        self._owner, first = statement.name.lstrip("#@"), len(self.nodes)
        self._scope = [_ROW, *statement.indices, *statement.reduced]
        if statement.reducer == "argmax":
            result = self._argmax(self._value(statement.body, {}), *statement.reduced)
        elif statement.reduced:
            result = self._sum(statement.body, statement.reduced)
        else:
            result = self._value(statement.body, {})
        per_row = _ROW in result.axes
        name = self._spread(result, [_ROW] * per_row + [*statement.indices])
        shape = tuple(self._sizes[index.size] for index in statement.indices)
        self.arrays[statement.name] = _Array(name, shape, per_row)
        if self.nodes[first:]:
            self.nodes[-1].doc_string = equation(statement, {})

    def _argmax(self, body: _Tensor, index: Index) -> _Tensor:
        lowest, axes = self._number(-math.inf), [a for a in body.axes if a != index]
        counted = self._apply("Where", self._apply("Greater", body, lowest), body, lowest)
        terms, last = self._spread(counted, [*axes, index]), len(axes)
        place = self.node("ArgMax", terms, axis=last, keepdims=0)
        top = _Tensor(self.node("Cast", place, to=TensorProto.DOUBLE), tuple(axes))
        largest = _Tensor(self.node("ReduceMax", terms, axes=(last,), keepdims=0), top.axes)
        return self._apply("Where", self._apply("Greater", largest, lowest), top, self._number(-1))

    def _sum(self, body: sp.Expr, reduced: Sequence[Index]) -> _Tensor:
        """A product of arrays is contracted, so that its terms are never stored."""
        groups: dict[frozenset[Index], list[_Tensor]] = {}
        for factor in (self._value(u, {}) for u in sp.Mul.make_args(body)):
            groups.setdefault(frozenset(factor.axes), []).append(factor)
        factors = [self._chain("Mul", group) for group in groups.values()]
        inside = [u for u in factors if {*u.axes} & {*reduced}]
        outside = [u for u in factors if u not in inside]
        used = [axis for axis in self._scope if any(axis in u.axes for u in inside)]
        outside += [self._number(self._sizes[i.size]) for i in reduced if i not in used]
        kept = tuple(axis for axis in used if axis not in reduced)
        if len(inside) == 1:
            name, own = inside[0]
            places = self._whole(place for place, axis in enumerate(own) if axis in reduced)
            total = self.node("ReduceSum", name, places, keepdims=0)
            outside.append(_Tensor(total, tuple(axis for axis in own if axis in kept)))
        elif inside:
            letters = dict(zip(used, string.ascii_lowercase, strict=False))
            *left, right = (
                "".join(letters[a] for a in s) for s in (*(u.axes for u in inside), kept)
            )
            names, formula = (u.name for u in inside), f"{','.join(left)}->{right}"
            outside.append(_Tensor(self.node("Einsum", *names, equation=formula), kept))
        return self._chain("Mul", outside)

    def _value(self, node: sp.Basic, known: dict[sp.Basic, _Tensor]) -> _Tensor:
        if node not in known:
            known[node] = self._computed(node, known)
        return known[node]

    def _computed(self, node: sp.Basic, known: dict[sp.Basic, _Tensor]) -> _Tensor:
        def of(*parts: sp.Basic) -> list[_Tensor]:
            return [self._value(part, known) for part in parts]

        match node:
            case Index():
                return _Tensor(self.constant(np.arange(float(self._sizes[node.size]))), (node,))
            case Read():
                size = size_named(node)
                return self._number(self._sizes[size]) if size else self._element(node)
            case sp.logic.boolalg.BooleanAtom():
                return _Tensor(self.constant(bool(node)))
            case sp.Ne():
                return self._apply("Not", self._apply("Equal", *of(*node.args)))
            case sp.Rel():
                return self._apply(_TESTS[node.rel_op], *of(*node.args))
            case sp.Not() | Where():
                return self._apply(type(node).__name__, *of(*node.args))
            case _ if node.is_number and not node.has(Primitive, Where):
                return self._number(node)
            case sp.And() | sp.Or() | sp.Add():
                return self._chain(type(node).__name__, of(*node.args))
            case sp.Mul() | sp.Pow() if below := [*filter(_is_reciprocal, sp.Mul.make_args(node))]:
                above = sp.Mul(*(u for u in sp.Mul.make_args(node) if u not in below))
                return self._chain("Div", of(above, *(sp.Pow(u.base, -u.exp) for u in below)))
            case sp.Mul():
                return self._chain("Mul", of(*node.args))
            case sp.Pow(exp=2):
                return self._apply("Mul", *of(node.base, node.base))
            case sp.Pow(exp=sp.S.Half):
                return self._apply("Sqrt", *of(node.base))
            case sp.Pow():
                return self._apply("Pow", *of(*node.args))
            case Within():
                return of(node.args[0])[0]
            case Clip():
                position, zero, last = of(node.args[0], sp.S.Zero, node.args[1] - 1)
                return self._apply("Min", self._apply("Max", position, zero), last)
        return self._call(getattr(node, "code", node.func.__name__.lower()), of(*node.args))

    def _call(self, code: str, arguments: Sequence[_Tensor]) -> _Tensor:
        u, one, zero = arguments[0], self._number(1), self._number(0)
        if code == "isnan":
            return self._apply("Where", self._apply("Equal", u, u), zero, one)
        if code == "isfinite":
            finite = self._apply("Less", self._apply("Abs", u), self._number(math.inf))
            return self._apply("Where", finite, one, zero)
        if code in _NATIVE:
            return self._apply(_NATIVE[code], u)
        parameters, body = definition(code)
        return self._value(body, dict(zip(parameters, arguments, strict=True)))

    def _element(self, read: Read) -> _Tensor:
        array, subscripts = self.arrays[read.array], read.subscripts
        rows = (_ROW,) * array.per_row
        lengths = tuple(self._sizes[s.size] for s in {*subscripts} if isinstance(s, Index))
        if len(lengths) == len(subscripts) and array.shape == tuple(
            self._sizes[s.size] for s in subscripts
        ):
            return _Tensor(array.name, (*rows, *subscripts))
        strides = (math.prod(array.shape[place + 1 :]) for place in range(len(subscripts)))
        offset = self._value(sp.Add(*map(sp.Mul, strides, subscripts)), {})
        size = math.prod(array.shape)
        if rows and _ROW in offset.axes:  # each row picks among its own elements
            count = self.node("Cast", self.node("Squeeze", self._rows), to=TensorProto.DOUBLE)
            places = _Tensor(
                self.node("Range", self.constant(0.0), count, self.constant(1.0)), rows
            )
            starts, rows = self._apply("Mul", places, self._number(size)), ()
            offset = self._apply("Add", starts, offset)
        flat = self.node("Reshape", array.name, self._whole([-1, size] if rows else [-1]))
        positions = self.node("Cast", offset.name, to=TensorProto.INT64)
        return _Tensor(self.node("Gather", flat, positions, axis=len(rows)), (*rows, *offset.axes))


def _is_reciprocal(node: sp.Expr) -> bool:
    return bool(node.is_Pow and node.exp.is_Number and node.exp < 0)
