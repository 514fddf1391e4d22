"""SymPy expressions as Python source, for scalars in a kernel or for NumPy arrays."""

from collections.abc import Callable

import sympy as sp

from prspec.compiler.ir.functions import Primitive
from prspec.compiler.ir.symbols import Index, Read, Where

_CHOICE, _OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _POWER, _ATOM = range(9)
_OWN_VERSIONS = {sp.Abs: "abs", sp.sign: "sign", sp.exp: "exp", sp.log: "log", sp.tanh: "tanh"}
_OWN_VERSIONS |= {sp.cosh: "cosh", sp.sinh: "sinh"}
_IN_NUMPY = {"abs", "sign", "exp", "log", "log1p", "expm1", "tanh", "sin", "cos", "sinh", "cosh"}


class Printer:
    """Prints every number as a float, except where only indices are involved."""

    def __init__(
        self,
        symbol: Callable[[Read | Index], str],
        *,
        is_integer: Callable[[Read], bool] = lambda read: False,
        is_narrow: Callable[[Read], bool] = lambda read: False,
        arrays: bool = False,
    ) -> None:
        """`is_narrow` reads may be float32, and are widened before any arithmetic of their own."""
        self._symbol = symbol
        self._is_integer = is_integer
        self._is_narrow = is_narrow
        self._arrays = arrays

    def __call__(self, node: sp.Basic) -> str:
        return self._operand(node, _CHOICE, widen=False)

    def term(self, node: sp.Expr) -> str:
        """Fit to stand after a plus sign."""
        return self._operand(node, _PRODUCT, widen=False)

    def integer(self, node: sp.Expr) -> str:
        terms = sorted(sp.Add.make_args(node), key=lambda term: (term.is_Number, str(term)))
        printed = (str(term) if term.is_Integer else self._symbol(term) for term in terms)
        return " + ".join(printed).replace("+ -", "- ")

    def _is_whole(self, node: sp.Expr) -> bool:
        return all(
            term.is_Integer
            or isinstance(term, Index)
            or (term.is_Symbol and self._is_integer(term))
            for term in sp.Add.make_args(node)
        )

    def _narrow(self, node: sp.Basic) -> bool:
        return isinstance(node, Read) and self._is_narrow(node)

    def _operand(self, node: sp.Basic, context: int, *, widen: bool = True) -> str:
        if widen and self._narrow(node):
            return f"np.float64({self._symbol(node)})"
        text, level = self._print(node)
        return f"({text})" if level < context else text

    def _print(self, node: sp.Basic) -> tuple[str, int]:
        if isinstance(node, Read | Index):
            return self._symbol(node), _ATOM
        if node in (sp.true, sp.false):
            return str(bool(node)), _ATOM
        if isinstance(node, sp.core.relational.Relational):
            return self._comparison(node), _COMPARE
        if isinstance(node, sp.And | sp.Or | sp.Not):
            return self._logic(node)
        if isinstance(node, Where):
            return self._choice(*node.args)
        if node == sp.pi:
            return "math.pi", _ATOM
        if node.is_number and not node.has(Primitive, Where, sp.pi):
            text = repr(float(node)).replace("inf", "math.inf").replace("nan", "math.nan")
            return text, _SUM if text.startswith("-") else _ATOM
        if isinstance(node, sp.Add):
            return self._sum(node), _SUM
        if isinstance(node, sp.Mul) or (node.is_Pow and node.exp.is_Number and node.exp < 0):
            return self._product(node)
        if isinstance(node, sp.Pow):
            return self._power(node)
        arguments = ", ".join(self._operand(argument, _CHOICE) for argument in node.args)
        return f"{self._function(node)}({arguments})", _ATOM

    def _function(self, node: sp.Function) -> str:
        name = getattr(node, "code", None) or _OWN_VERSIONS.get(node.func)
        if name in (None, "lgamma"):
            name = f"math.{name or node.func.__name__}"
        if not self._arrays:
            return str(name)
        plain = str(name).removeprefix("math.")
        return f"np.{plain}" if plain in _IN_NUMPY else f"np.vectorize({name})"

    def _comparison(self, node: sp.Basic) -> str:
        if node.lhs.could_extract_minus_sign() and node.rhs.is_Number:
            node = node.func(-node.rhs, -node.lhs, evaluate=False)
        if node.rhs == 0 and node.lhs.is_Add and node.lhs.as_coeff_Add()[0] < 0:
            constant, rest = node.lhs.as_coeff_Add()
            node = node.func(rest, -constant, evaluate=False)
        if node.lhs.is_Number:
            node = node.reversed
        if all(map(self._is_whole, node.args)):
            return f"{self.integer(node.lhs)} {node.rel_op} {self.integer(node.rhs)}"
        left, right = (self._operand(side, _SUM, widen=False) for side in node.args)
        return f"{left} {node.rel_op} {right}"

    def _logic(self, node: sp.Basic) -> tuple[str, int]:
        if self._arrays:
            parts = [self._operand(part, _ATOM) for part in node.args]
            if isinstance(node, sp.Not):
                return f"np.logical_not({parts[0]})", _ATOM
            return (" & " if isinstance(node, sp.And) else " | ").join(parts), _COMPARE
        if isinstance(node, sp.Not):
            return f"not {self._operand(node.args[0], _NOT)}", _NOT
        word, level = (" and ", _AND) if isinstance(node, sp.And) else (" or ", _OR)
        return word.join(self._operand(part, level + 1) for part in node.args), level

    def _choice(self, condition: sp.Basic, a: sp.Expr, b: sp.Expr) -> tuple[str, int]:
        test, yes, no = (self._operand(part, _OR) for part in (condition, a, b))
        if self._arrays:
            return f"np.where({test}, {yes}, {no})", _ATOM
        return f"{yes} if {test} else {no}", _CHOICE

    def _sum(self, node: sp.Add) -> str:
        widen = sum(map(self._narrow, node.args)) > 1
        terms = sorted(node.as_ordered_terms(), key=lambda term: bool(term.as_coeff_Mul()[0] < 0))
        text = self._operand(terms[0], _SUM, widen=widen)
        for term in terms[1:]:
            negative = term.as_coeff_Mul()[0] < 0
            part = self._operand(-term if negative else term, _PRODUCT, widen=widen)
            text += f" {'-' if negative else '+'} {part}"
        return text

    def _product(self, node: sp.Expr) -> tuple[str, int]:
        coefficient, rest = node.as_coeff_Mul()
        above = [abs(coefficient)] if abs(coefficient) != 1 else []
        below = []
        # Scalars first: the compiler then moves their product out of a loop.
        for factor in sorted(rest.as_ordered_factors(), key=_printing_order):
            if factor.is_Pow and factor.exp.is_Number and factor.exp < 0:
                below.append(sp.Pow(factor.base, -factor.exp))
            else:
                above.append(factor)
        widen = len(above) < 2 or sum(map(self._narrow, above)) > 1
        text = " * ".join(self._operand(u, _PRODUCT + 1, widen=widen) for u in above) or "1.0"
        text += "".join(f" / {self._operand(factor, _PRODUCT + 1)}" for factor in below)
        return ("-" + text, _SUM) if coefficient < 0 else (text, _PRODUCT)

    def _power(self, node: sp.Pow) -> tuple[str, int]:
        if node.exp == sp.S.Half:
            root = "np.sqrt" if self._arrays else "math.sqrt"
            return f"{root}({self._operand(node.base, _CHOICE)})", _ATOM
        base = self._operand(node.base, _ATOM)
        small = node.exp.is_Integer and node.exp < 32 and not self._is_whole(node.base)
        exponent = str(node.exp) if small else self._operand(node.exp, _ATOM)
        if not node.exp.is_Number and self._is_whole(node.base) and not node.base.is_Number:
            base = f"np.float64({base})"
        return f"{base}**{exponent}" if small else f"{base} ** {exponent}", _POWER


def _printing_order(factor: sp.Expr) -> tuple[bool, bool, bool]:
    indexed = any(read.subscripts for read in factor.atoms(Read))
    is_feature = isinstance(factor, Read) and factor.array in ("x", "y")
    return indexed, is_feature, getattr(factor, "name", "") != "z"
