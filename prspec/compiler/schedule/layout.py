"""The functions that lay out the weights and the mapped features."""

import operator
from functools import reduce

from prspec.compiler.derive.stable import stabilise
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.ir.lower import lower
from prspec.compiler.ir.symbols import Read
from prspec.compiler.ir.tree import Expression, Function, Return, Span, call, group
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.kernel import Kernel
from prspec.language.syntax import Formula


def unpack(derivation: Derivation) -> Function:
    kernel, parts = Kernel(derivation), []
    kernel.code.assign(v.stop, 0)
    for weight, axes in kernel.weights.items():
        shape: list[Expression] = [kernel.size(axis.size) for axis in axes]
        count = reduce(operator.mul, shape) if shape else 1
        kernel.code.assign(group(v.start, v.stop), group(v.stop, v.stop + count))
        flat = v.weights[Span(v.start, v.stop)]
        parts.append(kernel.variable(weight, max(1, len(axes))))
        kernel.code.assign(parts[-1], call("reshape", flat, *shape) if shape[1:] else flat)
    kernel.code.add(Return(group(*parts)))
    doc = "Views of each array in a vector of all the weights. A scalar is an array of one."
    return kernel.finish("unpack", (v.weights, v.sizes), doc)


def features(derivation: Derivation) -> Function:
    kernel, stated = Kernel(derivation), derivation.spec.features.formulas
    if stated:
        formulas = [Formula(f"#y{place}", (), body) for place, body in enumerate(stated)]
        names = [formula.name for formula in formulas]
        kernel.compute(kernel.prepare(stabilise(lower(formulas, ()), names)))
        kernel.code.paragraph()
        kernel.write([(kernel.read(v.y, place), Read(name)) for place, name in enumerate(names)])
    else:
        kernel.code.add(call("monomials", v.x, v.y))
    return kernel.finish("features", (v.x, v.constants, v.sizes, v.y), "Map x to y.")
