"""A predictor's statements as plain loops for one row."""

import sympy as sp

from prspec.compiler.ir import standalone, tree
from prspec.compiler.ir.definitions import definition
from prspec.compiler.ir.program import Program, needed_for
from prspec.compiler.ir.standalone import OUT, WANTED, Predictor
from prspec.compiler.ir.symbols import Read
from prspec.compiler.ir.tree import Expression, Variable, operation
from prspec.compiler.schedule.expressions import Lowering
from prspec.compiler.schedule.loops import Loops
from prspec.language import Spec


class _Plain(Loops):
    def element(self, read: Read) -> Expression:
        """x and y are arrays like any other."""
        variable = self.variable(read.array, len(read.subscripts))
        return (
            variable[tuple(map(self.lower.integer, read.subscripts))] if variable.rank else variable
        )

    def compute(self, program: Program) -> None:
        for statement in program:
            if statement.reducer == "argmax":  # it may be -1, so it counts no axis
                self.ranges[statement.name] = ""
            self.allocate(statement.name, statement.indices)
        self.assign(program)


def loops(spec: Spec, predictor: Predictor) -> standalone.Loops:
    """Each output is returned as soon as it is known."""
    names = [*predictor.stored, *(s.name for s in predictor.statements)]
    body = _Plain(spec, ["x", *filter(str.isidentifier, names)])
    body.ranges |= {name: "" for name, a in predictor.stored.items() if a.dtype.kind == "i"}
    stored = {body.variable(name, a.ndim): a for name, a in predictor.stored.items()}
    row, done = body.variable(predictor.row, 1), set[str]()
    for place, output in enumerate(predictor.outputs.values()):
        body.compute(stage := needed_for(predictor.statements, [output.name], done))
        done.update(statement.name for statement in stage)
        body.code.paragraph()
        with body.code.when(operation(WANTED, "==", place)):
            body.store(output.indices, [(body.read(OUT, sp.Add(*output.indices)), output.target)])
            body.code.add(tree.Return(tree.group()))
    temporary = {
        variable: [*tree.variables_in(array.shape)]
        for variable, array in body.bindings.items()
        if isinstance(variable, Variable) and isinstance(array, tree.NewArray)
    }
    sizes = {body.size(name): count for name, count in predictor.sizes.items()}
    return standalone.Loops(row, body.code.body, stored, sizes, temporary)


def helper(code: str) -> tree.Function:
    parameters, formula = definition(code)
    value = Lowering(lambda read: Variable(read.name))(formula)
    return tree.Function(
        code, tuple(Variable(p.name) for p in parameters), "", [tree.Return(value)]
    )
