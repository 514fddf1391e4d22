"""The path from a spec to kernels that may be run. A stage whose result is cached is skipped.

spec --compiler--> a listing of each kernel --Numba--> machine code --verify--> a verdict
"""

import ast
import functools
import importlib.metadata
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from prspec.compiler.stages import Generator, derived_formula
from prspec.errors import PrspecError, SpecError, ValidationError
from prspec.files import cache_folder, cache_root, write_atomically
from prspec.kernels import cache, interface
from prspec.kernels.module import Check, Kernels, Listing, Verdict, environment
from prspec.language import Spec, WeightedSpec
from prspec.language.means import lagrangian, of_statistics
from prspec.language.model import Expectation
from prspec.language.noise import noisy
from prspec.language.primal import with_weights
from prspec.language.provenance import is_generated
from prspec.verify.families import checks_of

_built: dict[tuple[str, str], Kernels] = {}
_generators: dict[tuple[str, str], "_CachedGenerator"] = {}


class _CachedGenerator:
    """The compiler's output, from the cache if it is there, so that SymPy need not be loaded."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        compiler = cache.fingerprint("language", "compiler", "kernels")
        self._folder = cache_folder(
            "sources", cache.digest(spec.digest, compiler, _sympy_version())
        )
        self._known: dict[str, Any] = {}
        self.functions, self.tables, self.usual = self._part(
            "outline", lambda compiler: (compiler.functions, compiler.tables, compiler.usual)
        )
        self._listings: dict[str, Listing | None] = {}

    @cached_property
    def _compiler(self) -> Generator:
        return Generator(self._spec)

    def _part(self, key: str, make: Callable[[Generator], object]) -> Any:
        if key not in self._known:
            stored = cache.remembered(self._folder, key, lambda: repr(make(self._compiler)))
            self._known[key] = ast.literal_eval(stored)
        return self._known[key]

    def listing(self, name: str) -> Listing | None:
        if name in self.functions and name not in self._listings:
            fields = self._part(name, lambda c: (made := c.listing(name)) and asdict(made))
            self._listings[name] = fields and Listing(**fields)
        return self._listings.get(name)

    def table(self, name: str) -> Any:
        return self._part(f"table-{name}", lambda c: c.table(name)) if name in self.tables else None

    def text(self, *, everything: bool) -> str:
        key = "whole-file" if everything else "usual-file"
        return str(self._part(key, lambda compiler: compiler.text(everything=everything)))


@functools.cache
def _sympy_version() -> str:
    return importlib.metadata.version("sympy")


def _generator(spec: Spec) -> _CachedGenerator:
    key = spec.digest, cache_root()
    if key not in _generators:
        _generators[key] = _CachedGenerator(spec)
    return _generators[key]


def source_of(spec: Spec, *, everything: bool = False) -> str:
    """A file with the kernels that the spec's own update runs on dense rows, or with all."""
    return _generator(_shown(spec)).text(everything=everything)


def _shown(spec: Spec) -> Spec:
    """The transformation, if any, whose kernels are the ones that train."""
    if not isinstance(spec, WeightedSpec):
        return spec
    spec = noisy(spec) if spec.noisy_formulas else spec
    return lagrangian(spec) if spec.coupled else spec


def kernels_of(spec: Spec) -> Kernels:
    """The spec's kernels. Each is generated, compiled and validated when it is first asked for."""
    key = spec.digest, cache_root()
    if key not in _built:
        check_expectations(spec)
        _built[key] = gated(spec, _check)
    return _built[key]


def gated(spec: Spec, check: Check) -> Kernels:
    """The spec's kernels, with `check` for those that have no verdict in the cache."""
    return Kernels(spec, _generator(spec), kernels_of, check)


def _check(kernels: Kernels, name: str, layout: str) -> Verdict:
    from prspec.kernels import support
    from prspec.verify.products import check_contractions, check_products

    spec, used = kernels.spec, kernels.products(name)
    single = isinstance(spec, WeightedSpec) and spec.precision == "float32"
    kind = np.float32 if single else np.float64
    checks = {
        "products": partial(check_products, support.matrix_product, kind),
        "contractions": partial(check_contractions, support.contraction, support.listed_dots, kind),
    }
    for what in used:
        key = cache.digest(what, kind.__name__, *environment())
        cache.remembered(cache_folder("products"), key, checks[what])
    return checks_of(kernels.spec).check(kernels, name, layout)


def check_expectations(spec: Spec) -> list[Verdict]:
    spec = with_weights(spec)
    if not isinstance(spec, WeightedSpec) or not spec.expect or spec.variant:
        return []

    def check(expectation: Expectation) -> Verdict:
        from prspec.verify.weighted.expect import check_expectation

        return check_expectation(
            spec,
            expectation,
            lambda: derived_formula(spec, expectation),
        )

    key = cache.digest(spec.digest, cache.fingerprint("language", "verify"))
    stored = cache.remembered(
        cache_folder("expectations"), key, lambda: [asdict(check(entry)) for entry in spec.expect]
    )
    return [Verdict(**verdict) for verdict in stored]


def validate(spec: Spec, *, everything: bool = False) -> list[Verdict]:
    """Validate, unless cached, all that training on a dense float64 table needs, or everything."""
    kernels, generator = kernels_of(spec), _generator(spec)
    for name in (*generator.functions, *generator.tables):
        kernels.has(name)  # so that no later run has to load the compiler
    wanted = checks_of(spec).kernels_to_check(kernels, everything=everything)
    verdicts = [kernels.verdict(*kernel) for kernel in wanted] + check_expectations(spec)
    if _shown(spec) is not spec:
        verdicts += validate(_shown(spec), everything=everything)
    elif isinstance(linear := with_weights(spec), WeightedSpec) and linear.statistics:
        verdict = kernels_of(of_statistics(linear)).verdict(interface.LOSS_GRADIENT)
        verdicts.append(replace(verdict, subject="the statistics"))
    return verdicts


def validate_source(spec: Spec, source: str) -> list[Verdict]:
    """Validate afresh every kernel in a module's text, which is run as it is."""
    spec = _shown(spec)
    own, generator = kernels_of(spec), _generator(spec)
    verdicts = []
    try:
        given = own.running(source)
        defined = {name for name in generator.functions if given.is_loaded(name)}
        for name in generator.usual:
            if generator.listing(name) and name not in defined:
                raise ValidationError(f"the module has no function `{name}`, which the spec needs")
        for name, layout in checks_of(spec).kernels_to_check(own, everything=True):
            if name not in defined:
                continue
            verdicts.append(given.check_afresh(name, layout))
            limit = verdicts[-1].limit
            if limit < float("inf") and limit < own.limit(name, layout):
                raise ValidationError(
                    f"`{name}` departs from the formulas beyond ±{limit:g}, "
                    "where the code that prspec generates for them does not"
                )
    except PrspecError:
        raise
    except Exception as error:  # anything can be wrong with an edited file
        reason = str(error).strip().splitlines()[:1]
        raise ValidationError(
            f"the module does not run: {type(error).__name__}: {reason}"
        ) from None
    return verdicts + check_expectations(spec)


def module_path(spec: Spec, folder: Path) -> Path:
    return folder / f"{spec.module_name}.py"


def read_module(path: Path) -> str | None:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None


def write_module(spec: Spec, folder: Path, *, everything: bool = False) -> Path:
    path, source = module_path(spec, folder), source_of(spec, everything=everything)
    existing = read_module(path)
    if existing is not None and not is_generated(existing):
        raise SpecError(
            f"{path} exists and was not generated by prspec, so it is left alone. "
            "Move it, rename the spec, or choose another folder with --out."
        )
    if existing != source:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, source.encode())
    return path
