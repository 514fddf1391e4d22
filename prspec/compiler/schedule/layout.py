"""The functions that lay out the weights and the mapped features."""

import sympy as sp

from prspec.compiler.derive.stable import stabilise
from prspec.compiler.ir.lower import lower
from prspec.compiler.ir.symbols import Read
from prspec.compiler.schedule.kernel import Context, Kernel
from prspec.language.syntax import Formula


def unpack(context: Context) -> str:
    kernel = Kernel(context)
    kernel.code.add("stop = 0")
    for weight, axes in kernel.weights.items():
        shape = [kernel.size(axis.size) for axis in axes]
        reshape = f".reshape({', '.join(shape)})" * (len(shape) > 1)
        kernel.code.add(f"start, stop = stop, stop + {' * '.join(shape) or 1}")
        kernel.code.add(f"{kernel.names(weight)} = flat[start:stop]{reshape}")
    parts = [kernel.names(weight) for weight in kernel.weights]
    kernel.code.add(f"return {', '.join(parts)}" if len(parts) > 1 else f"return ({parts[0]},)")
    doc = "Views of each array in a vector of all the weights. A scalar is an array of one."
    return kernel.finish("unpack", ("flat", "sizes"), doc)


def features(context: Context) -> str:
    kernel, stated = Kernel(context), context.derivation.spec.features
    if stated.formulas:
        formulas = [Formula(f"#y{place}", (), body) for place, body in enumerate(stated.formulas)]
        names = [formula.name for formula in formulas]
        kernel.compute(kernel.prepare(stabilise(lower(formulas, ()), names, two_valued=False)))
        kernel.code.add("")
        kernel.write([(Read("@y", sp.S(place)), Read(name)) for place, name in enumerate(names)])
        return kernel.finish("features", ("x", "constants", "sizes", "y"), "Map x to y.")
    kernel.code.add(
        "y[0] = 1.0",
        "degree, stop = 0, 1",
        "count = 1  # monomials of this degree",
        f"while stop < {kernel.size('n_terms')}:",
        "    # Those of the next degree that start with x[i]: x[i] times each one in x[i:] alone.",
        "    last, usable = stop, count",
        f"    for i in range({kernel.size('d')}):",
        "        shorter, longer = y[last - usable : last], y[stop : stop + usable]",
        "        for place in range(usable):",
        "            longer[place] = x[i] * shorter[place]",
        "        stop += usable",
        "        if degree > 0:",
        "            usable = usable * (d - i - 1) // (d - i - 1 + degree)",
        "    degree, count = degree + 1, stop - last",
    )
    doc = "All monomials of x by rising degree, the constant first, until y is full."
    return kernel.finish("features", ("x", "constants", "sizes", "y"), doc)
