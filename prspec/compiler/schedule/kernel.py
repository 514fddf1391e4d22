"""One function of the module for a spec with weights: its inputs, and its walk over the samples."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import sympy as sp

from prspec.compiler.derive.stable import SATURATING
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.explain import equation
from prspec.compiler.ir.functions import Abs, Primitive, Sign
from prspec.compiler.ir.program import SAMPLE_INPUTS, Program, Statement, dependents
from prspec.compiler.ir.symbols import LABEL, RIVAL, WEIGHT, Read, Z, arrays, target_cases
from prspec.compiler.schedule import loops, nests, text
from prspec.compiler.schedule.loops import Loops
from prspec.compiler.schedule.names import Names
from prspec.compiler.schedule.nests import SAMPLE

_IDENTIFIERS = """
    X values columns offsets start stop target sample_weight weighted rows row pair first position
    weights gradient direction product state constants sizes scale with_gradient out Y flat
    cost reach limit ahead line later seen updates changed new batch batch_size hessian mass far
    slope curvature predictors loss_out n_weights FACTS REACH SAMPLE_VALUES unpack features scores
    predictions
    loss_gradient hessian_product penalty_gradient penalty_product design loss_terms sample_values
    rule steps should_stop done sample span slot overlaps products waiting decay nonzero
    offset team member board gradients results pieces piece mine
"""


@dataclass(frozen=True)
class Context:
    """What all the functions of one module share."""

    derivation: Derivation
    #: For each kernel written so far, the formulas whose size its reach measures.
    reaches: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def names(self) -> Names:
        spec = self.derivation.spec
        authors = [*spec.constants, *(weight.name for weight in spec.weights), *spec.formulas]
        words = _IDENTIFIERS.split()
        fixed = [*loops.IDENTIFIERS, *words, *(f"{w}_sparse" for w in words), *spec.size_names]
        return Names([*authors, "n", "z", "t", "label"], fixed)

    @property
    def pairs(self) -> bool:
        """Whether a sample is a row paired with a rival class, as in Kesler's construction."""
        return self.derivation.spec.variant.startswith("kesler")

    def known_targets(self, expression: sp.Basic) -> sp.Basic:
        """State `t` and `z` through the one number that is stored for a sample."""
        if self.derivation.spec.task == "regression":
            return expression
        expression = expression.xreplace(target_cases(expression))
        return expression.xreplace({Z: sp.S.One}) if self.pairs else expression

    def watched(self, program: Program) -> list[Statement]:
        """The values whose size decides whether a kernel is within its validated range."""
        spec = self.derivation.spec
        calls = (c for s in program for c in s.body.atoms(*SATURATING, Primitive))
        arguments = arrays(*(call for call in calls if not isinstance(call, Abs | Sign)))
        discriminant = {formula.name for formula in spec.discriminant} & spec.learned
        varying = dependents(program, SAMPLE_INPUTS)
        return [
            s
            for s in program
            if s.name == "g"
            or (
                s.name in arguments & varying
                and (s.name.partition("#")[0] in discriminant or "#net" in s.name)
            )
        ]


class Kernel(Loops):
    def __init__(self, context: Context, *, sparse: bool = False, blocked: bool = False) -> None:
        """A `blocked` kernel takes each statement for a block of samples before the next."""
        self.context = context
        self.spec = context.derivation.spec
        self.weights = context.derivation.weights
        augmented = self.spec.features.augmented
        super().__init__(context.names, self._comment, augmented=augmented, sparse=sparse)
        self.blocked = blocked
        self._views: list[tuple[str, list[str]]] = []
        self._originals: dict[str, Statement] = {}
        self._varying = set(SAMPLE_INPUTS)
        self._row_loops = 0
        self._watched: list[str] = []

    def _comment(self, statement: Statement) -> str:
        original = self._originals.get(statement.name, statement)
        return equation(original, {n: self._shown(n) for n in (original.name, *original.inputs)})

    def _shown(self, name: str) -> str:
        if name[0] == "~":
            return f"Δ({self._shown(name[1:])})" if name[1] in "∂∇" else f"Δ{self._shown(name[1:])}"
        if name[0] in "∂∇":
            return f"∂J/∂{self._shown(name[1:])}"
        return name if name.isidentifier() else self.names(name)

    def view(self, flat: str, prefix: str = "", suffix: str = "") -> None:
        """Name the parts of a vector that is laid out like the weights."""
        parts = [prefix + name + suffix for name in self.weights]
        self.boxed.update(parts)
        self._views.append((flat, parts))

    def unpacking(self, flat: str, parts: Sequence[str]) -> str:
        if [len(axes) for axes in self.weights.values()] == [1]:
            return f"{self.names(parts[0])} = {flat}"
        left = ", ".join(self.names(part) if part in self.used_arrays else "_" for part in parts)
        left = left if len(parts) > 1 else f"({left},)"
        return f"{left} = unpack({flat}, sizes)"

    def prepare(self, program: Program) -> list[Statement]:
        """The program as this kernel runs it."""
        self._originals |= {statement.name: statement for statement in program}
        self._varying = dependents(program, self._varying)
        known = [s.with_body(self.context.known_targets(s.body)) for s in program]
        return nests.over_block(known, self._varying) if self.blocked else known

    def mark_varying(self, names: Iterable[str]) -> None:
        self._varying.update(names)

    def varies(self, statement: Statement) -> bool:
        return statement.name in self._varying

    def per_sample(self, read: Read) -> Read:
        return nests.with_sample(read, self._varying) if self.blocked else read

    @property
    def sample_axis(self) -> tuple[sp.Expr, ...]:
        return (SAMPLE,) if self.blocked else ()

    @property
    def position(self) -> sp.Expr:
        """The current sample's place in `rows`."""
        return Read("@first") + SAMPLE if self.blocked else Read("@position")

    def enter(self, index: sp.Expr, content: sp.Basic) -> None:
        if index != SAMPLE:
            return
        used, s = arrays(content), self.names.index(SAMPLE)
        if "x" in used or ("y" in used and self.augmented):
            self.code.add(*self._prefetch_in_block())
            self.code.add(f"x = X[{self._row(f'first + {s}')}]")
        if "y" in used and not self.augmented:
            self.used_arrays.add("y_block")
            self.code.add(f"y = y_block[{s}]")

    def _prefetch_in_block(self) -> list[str]:
        """The block's first loop over X waits for memory, so the second fetches for it."""
        self._row_loops += 1
        s = self.names.index(SAMPLE)
        if "x_block" in self.used_arrays or self._row_loops > 2:
            return []
        if self._row_loops == 1:
            return [self._prefetch_row(f"first + {s} + 16")]
        return [f"if {s} % 2 == 0:", "    " + self._prefetch_row(f"first + count + 16 + {s} // 2")]

    def _prefetch_row(self, position: str) -> str:
        return f"prefetch_row(X, {self._row(f'min({position}, len(rows) - 1)')})"

    def _row(self, position: str) -> str:
        if self.context.pairs:
            return f"rows[{position}] // ({self.size('n_classes')} - 1)"
        return f"rows[{position}]"

    @contextmanager
    def samples(self, *, prefetch: bool = False) -> Iterator[None]:
        """The loop over `rows`. What its body turns out to need is loaded at its top.

        With `prefetch`, the kernel has the parameter `ahead`.
        """
        if self.blocked:
            header = f"for first in range(0, len(rows), {self.size('block')})"
        else:
            header = "for position in range(len(rows))"
        with self.code.block(header):
            top = len(self.code.lines)
            yield
            body = self.code.lines[top:]
            del self.code.lines[top:]
            if self.blocked:
                self._load_block()
            else:
                self._load_sample(prefetch)
            self.code.lines += ["", *body]

    def _load_sample(self, prefetch: bool) -> None:
        used = self.used_arrays
        if self.sparse and not prefetch:
            self.allocations["@ahead"] = "ahead = 8"
        if prefetch or self.sparse:
            self._prefetch()
        lines = self._target_lines("position", "")
        if self.sparse:
            if "y" in used and not self.augmented:
                raise nests.NotSparse
            lines.append("start, stop = offsets[row], offsets[row + 1]")
        elif used & {"x", "y"}:
            lines.append("x = X[row]")
        if "y" in used and not self.augmented:
            self.allocations["y"] = f"y = np.empty({self.size('n_terms')})"
            lines.append("features(x, constants, sizes, y)")
        self.code.add(*[f"row = {self._row('position')}"] * bool(lines), *lines)

    def _prefetch(self) -> None:
        with self.code.block("if ahead and position + 2 * ahead < len(rows)"):
            self.code.add("# Waiting for memory costs more than the arithmetic does.")
            self.code.add(f"later = {self._row('position + ahead')}", "prefetch(target, later)")
            if self.sparse:
                self.code.add(f"prefetch(offsets, {self._row('position + 2 * ahead')})")
                with self.code.block("for line in range(offsets[later], offsets[later + 1], 8)"):
                    self.code.add("prefetch(values, line)", "prefetch(columns, line)")
            else:
                self.code.add("prefetch_row(X, later)")

    def _target_lines(self, position: str, slot: str) -> list[str]:
        used, lines = self.used_arrays, []
        label, rival, weight = (self.names(read.array) + slot for read in (LABEL, RIVAL, WEIGHT))
        lines += [f"{name}{slot} = target[row]" for name in ("z", "t") if name in used]
        if used & {LABEL.array, RIVAL.array}:
            used.add(LABEL.array)
            lines.append(f"{label} = int(target[row])")
        if RIVAL.array in used:
            lines.append(f"pair = rows[{position}] % (n_classes - 1)")
            lines.append(f"{rival} = pair if pair < {label} else pair + 1")
        if WEIGHT.array in used:
            self.allocations["@weighted"] = "weighted = len(sample_weight) > 0"
            lines.append(f"{weight} = scale * sample_weight[row] if weighted else scale")
        return lines

    def _load_block(self) -> None:
        used, s = self.used_arrays, self.names.index(SAMPLE)
        lines = self._target_lines(f"first + {s}", f"[{s}]")
        for name in sorted(used & (SAMPLE_INPUTS - {"x", "y"})):
            self.allocate(name, [SAMPLE], integer=name in (LABEL.array, RIVAL.array))
        for name, width in (("x", "d"), ("y", "n_terms")):
            if f"{name}_block" not in used:
                continue
            self.allocations[f"{name}_block"] = (
                f"{name}_block = np.empty((block, {self.size(width)}))"
            )
            if name == "y" and not self.augmented:
                lines.append(f"features(X[row], constants, sizes, y_block[{s}])")
                continue
            lines += [f"y_block[{s}, 0] = 1.0"] * (name == "y")
            lines.append(f"for line in range({self.size('d')}):")
            lines.append(f"    {name}_block[{s}, line{' + 1' * (name == 'y')}] = X[row, line]")
        self.code.add("count = min(block, len(rows) - first)")
        if lines:
            with self.code.block(f"for {s} in range(count)"):
                self.code.add(f"row = {self._row(f'first + {s}')}", *lines)

    def watch(self, program: Program) -> None:
        """Raise `reach` to the largest size among the watched values of the program."""
        for statement in self.context.watched(program):
            self._watched.append(statement.name)
            read = self.per_sample(statement.target)
            with self.nest(read.subscripts, read):
                self.code.add(f"reach = max(reach, magnitude({self.print(read)}))")

    def output(self, array: str, statement: Statement, offset: sp.Expr | int = 0) -> None:
        """Copy a sample's scalar, or its value for each class, to a column of `array`."""
        line = sp.Add(*statement.indices, offset)
        read = self.per_sample(statement.target)
        target = Read(f"@{array}", line, self.position)
        self.store((*statement.indices, *self.sample_axis), [(target, read)])

    def finish(
        self, name: str, parameters: Sequence[str], doc: str, *, compiled: bool = True
    ) -> str:
        used = self.used_arrays
        views = [self.unpacking(flat, parts) for flat, parts in self._views if used & set(parts)]
        if self._watched:
            self.context.reaches[name] = tuple(self._watched)
        reads_rows = bool(used & {"x", "y", "x_block", "y_block"})
        constants = enumerate((*self.spec.constants, "n"))
        sizes = enumerate(self.spec.size_names)
        prologue = [
            *["values, columns, offsets = X"] * self.sparse,
            *["X = borrowed(X)"] * ("X" in parameters and not self.sparse and reads_rows),
            *(f"{self.names(c)} = constants[{place}]" for place, c in constants if c in used),
            *(f"{size} = sizes[{place}]" for place, size in sizes if size in self.used_sizes),
            *views,
            *self.allocations.values(),
        ]
        body = [*prologue, *[""] * bool(prologue), *self.code.lines]
        decorator = ("unreordered_kernel" if self.sparse else "kernel") if compiled else ""
        return text.function(decorator, name + "_sparse" * self.sparse, parameters, doc, body)
