"""The kernel that runs a rule one sample at a time, with the gradient fused into the update."""

from dataclasses import replace

import sympy as sp

from prspec.compiler.derive.differentiate import gradient_name
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.ir import tree
from prspec.compiler.ir.program import Program, Statement, needed_for
from prspec.compiler.ir.rule import GRAD, A, Assignment, K, RuleProgram, Y, own
from prspec.compiler.ir.symbols import (
    LABEL,
    RIVAL,
    SHARE,
    WEIGHT,
    Read,
    Where,
    arrays,
    equal,
    reads,
)
from prspec.compiler.ir.tree import Variable, call, group, negation, operation
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.deferred import Deferred
from prspec.compiler.schedule.kernel import Kernel
from prspec.compiler.schedule.nests import Nest, NotSparse, feature_reads
from prspec.compiler.schedule.rules import rule_comments, stored_vectors
from prspec.compiler.schedule.vectors import (
    LAG,
    Space,
    VectorWriter,
    leaves_unchanged,
    note_nonzero,
    outliving,
    segments,
)

#: The gradient's element as a local variable, read before the loop's first line changes a weight.
_LOCAL_GRAD = own("#grad")
_DONE, _LIMIT = Variable("done", "integer"), Variable("limit")


def single_sample_steps(derivation: Derivation, sparse: bool) -> tree.Function:
    return _Steps(derivation, sparse).write()


class _Steps:
    def __init__(self, derivation: Derivation, sparse: bool) -> None:
        assert derivation.rule is not None and derivation.spec.rule is not None
        self._kernel = Kernel(derivation, sparse=sparse)
        self._rule: RuleProgram = derivation.rule
        self._settings = derivation.spec.rule
        gradient = derivation.gradient_of_sum(with_penalty=True)
        known = {statement.name for statement in gradient}
        others = [s for s in (*derivation.values, *self._rule.statements) if s.name not in known]
        self._program = [*gradient, *others]
        self._gradients = {
            weight: next(s for s in gradient if s.name == gradient_name(weight))
            for weight in derivation.weights
        }
        self._steps = [
            replace(s, body=self._kernel.known_targets(s.body)) for s in self._rule.steps
        ]
        self._stores_gradient = self._must_store_gradient()
        if not self._stores_gradient and sum(step.body.count(GRAD) for step in self._steps):
            self._read_gradient_once()

    def _must_store_gradient(self) -> bool:
        """Whether the update could change a weight that the gradient has yet to read."""
        if GRAD.array not in self._rule.inputs:
            return False
        weights, later_loops = self._kernel.weights, len(segments(self._steps)) > 1
        for weight, statement in self._gradients.items():
            read = {read for read in reads(statement.body) if read.array in weights}
            safe = set() if later_loops else {Read(weight, *statement.indices)}
            if statement.reduced or read - safe:
                return True
        return False

    def _read_gradient_once(self) -> None:
        vectors = [step for step in self._steps if step.kind != "scalar"]
        uses = [step.body.count(GRAD) for step in vectors]
        if len(segments(self._steps)) == 1 and uses[0] + 2 * sum(uses[1:]) > 1:
            local = [replace(s, body=s.body.xreplace({GRAD: _LOCAL_GRAD})) for s in self._steps]
            self._steps = [Assignment(_LOCAL_GRAD, GRAD, "vector"), *local]

    def _space(self, weight: str) -> Space:
        axes = self._kernel.weights[weight]

        def element(vector: Read) -> sp.Expr:
            if vector == GRAD and not self._stores_gradient:
                return self._kernel.known_targets(self._gradients[weight].body)
            if vector == Y and self._kernel.pairs:
                side = Where(equal(axes[0], LABEL), 1, 0) - Where(equal(axes[0], RIVAL), 1, 0)
                return side * Read("y", axes[1])
            names = {A: weight, GRAD: gradient_name(weight), Y: "y"}
            return Read(names.get(vector, f"{vector.array}#{weight}"), *axes)

        return Space(axes, element)

    def write(self) -> tree.Function:
        kernel, code, rule = self._kernel, self._kernel.code, self._rule
        spaces = [self._space(weight) for weight in kernel.weights]
        stored = self._declare_vectors()
        averaged = self._settings.keep == "average"
        writer = VectorWriter(kernel, spaces, stored, averaged=averaged)
        tested = (
            [step.body for step in rule.when.setup] + [rule.when.condition] if rule.when else []
        )
        before = needed_for(self._program, {"loss", *arrays(*tested)})
        after = [statement for statement in self._needed_by_rule() if statement not in before]
        scaled = self._scale_lazily(writer, spaces, [*before, *after]) if kernel.sparse else []
        if deferred := self._defer([*before, *after]):
            writer.spaces = [self._space(w) for w in kernel.weights if w != deferred.weight]
            deferred.begin(kernel)
        if averaged:
            code.assign(v.seen, 1.0, "-")

        code.assign(group(_DONE, v.updates, v.cost, v.largest), group(tree.size(v.rows), 0, 0.0, 0))
        with kernel.samples(prefetch=True):
            if deferred:
                deferred.multiply(kernel)
            kernel.compute(
                kernel.prepare([s for s in before if not deferred or s != deferred.product])
            )
            code.paragraph()
            kernel.watch(before)
            with code.when(operation(v.largest, ">", call("magnitude", _LIMIT))):
                code.assign(_DONE, v.position)
                code.add(tree.Jump("break"))
            code.assign(v.cost, kernel.lower(WEIGHT * Read("loss")), "+")
            if averaged:
                code.assign(v.seen, 1.0, "+")
            self._write_step(writer, after, deferred)
        if deferred:
            deferred.finish(kernel)
        for piece in scaled:
            writer.unscale(piece)
        k = kernel.variable(K.array)
        code.add(tree.Return(group(_DONE, k, v.updates, v.cost, call("from_bits", v.largest))))
        data = tree.Group((kernel.X, v.target, v.sample_weight, v.rows), "data")
        controls = tree.Group((v.scale, k, v.seen, _LIMIT, v.ahead), "controls")
        parameters = data, v.weights, v.state, v.constants, v.sizes, controls
        doc = "Run the rule on each of `rows` in turn, changing `weights` and `state` in place."
        return kernel.finish("steps", parameters, doc)

    def _declare_vectors(self) -> list[Read]:
        kernel = self._kernel
        kernel.view(v.weights)
        lasting = stored_vectors(self._rule, self._settings)
        for place, vector in enumerate(lasting):
            kernel.view(v.state[place], f"{vector.array}#")
        scratch = [vector for vector in outliving(self._steps) if vector not in (A, *lasting)]
        for vector in scratch:
            kernel.view(tree.NewArray((tree.size(v.weights),)), f"{vector.array}#")
        if self._stores_gradient:
            kernel.view(tree.NewArray((tree.size(v.weights),)), "∇")
        return [A, GRAD, Y, *(u for u in lasting if u != LAG), *scratch]

    def _needed_by_rule(self) -> Program:
        wanted = arrays(*(step.body for step in self._steps))
        if GRAD.array in wanted:
            wanted.update(*(statement.inputs for statement in self._gradients.values()))
        return needed_for(self._program, wanted)

    def _write_step(self, writer: VectorWriter, after: Program, deferred: Deferred | None) -> None:
        kernel, code, when = self._kernel, self._kernel.code, self._rule.when
        code.paragraph(*rule_comments(self._settings))
        code.assign(kernel.element(K), 1.0, "+")
        if when:
            known = kernel.known_targets
            writer.write([replace(step, body=known(step.body)) for step in when.setup])
            with code.when(negation(kernel.lower(known(when.condition)))):
                code.assign(kernel.element(K), 1.0, "-")
                code.add(tree.Jump("continue"))
        gradients = list(self._gradients.values()) if GRAD.array in self._rule.inputs else []
        if any(SHARE.array in statement.inputs for statement in (*after, *gradients)):
            share = WEIGHT / Read("n") if kernel.spec.reduce == "sum" else sp.S.One
            kernel.write([(SHARE, share)])
        idle = next((s for s in after if self._is_idle_without(s)), None)
        split = after.index(idle) + 1 if idle else 0
        kernel.compute(kernel.prepare(after[:split]))
        if idle:
            code.skip_if(operation(kernel.lower(idle.target), "==", 0.0))
        kernel.compute(kernel.prepare(after[split:]))
        gradients = kernel.prepare(gradients)
        if self._stores_gradient:
            kernel.assign(gradients)
            code.paragraph()
        else:
            code.paragraph(*map(kernel.describe, gradients))
        code.assign(v.changed, False)
        writer.write(self._steps)
        if deferred:
            deferred.step(kernel)
        code.assign(v.updates, v.changed, "+")

    def _is_idle_without(self, statement: Statement) -> bool:
        """Whether the step changes nothing when this derivative is 0, and so can be skipped."""
        if statement.indices or not statement.name.startswith("∂") or self._stores_gradient:
            return False
        if not statement.body.has(Where) or any(step.kind == "total" for step in self._steps):
            return False
        for space in map(self._space, self._kernel.weights):
            vectors = {u: space.element(u) for u in (A, GRAD, Y, *self._rule.state)}
            lines = sp.Tuple(*((step.target, step.body) for step in self._steps)).xreplace(vectors)
            lasting = [vectors[vector] for vector in (A, *self._rule.state)]
            if not leaves_unchanged(lines, {statement.target: sp.S.Zero}, lasting):
                return False
        return True

    def _defer(self, program: Program) -> Deferred | None:
        """The matrix whose steps can wait, under a rule that only assigns the weights."""
        kernel, when = self._kernel, self._rule.when
        lines = [step for step in self._steps if step.kind != "scalar"]
        sees_weights = self._stores_gradient or (when and when.setup)
        if kernel.sparse or sees_weights or len(lines) > 1 or self._settings.keep == "average":
            return None
        for weight in kernel.weights:
            element = self._space(weight).element
            new = lines[0].body.xreplace({u: element(u) for u in (A, GRAD) if lines[0].body.has(u)})
            if new.atoms(Read) & self._rule.vectors:
                continue
            if found := Deferred.find(element(A), new, program, [*kernel.weights]):
                return found
        return None

    def _scale_lazily(
        self, writer: VectorWriter, spaces: list[Space], program: Program
    ) -> list[Nest]:
        """Keep weights that all shrink alike as a scale times an array, so a step stays sparse."""
        kernel, scaled = self._kernel, []
        runs = segments(self._steps)
        for space in spaces if len(runs) == 1 else ():
            for piece, _ in writer.pieces(runs[0], space):
                if writer.decay(piece) is not None:
                    weight = piece.content[0][0].array
                    kernel.scales[weight] = Read(f"{weight}#scale")
                    kernel.code.assign(kernel.element(kernel.scales[weight]), 1.0)
                    note_nonzero(kernel, piece.loops, piece.content[0][0])
                    scaled.append(piece)
        for statement in program:
            scaled_reads = [read for read in reads(statement.body) if read.array in kernel.scales]
            alongside = {read.subscripts[0] for read in feature_reads(statement.body)}
            if any(not alongside & set(read.subscripts) for read in scaled_reads):
                raise NotSparse
        if scaled and self._rule.when and self._rule.when.setup:
            raise NotSparse
        return scaled
