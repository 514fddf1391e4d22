"""A spec's kernels behind a gate: each is made when first asked for, and validated before use."""

import copy
import json
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from types import ModuleType
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np

from prspec.arrays import Floats
from prspec.files import cache_folder
from prspec.kernels import cache
from prspec.kernels.interface import Kernel, Table
from prspec.language import Spec, WeightedSpec
from prspec.language.provenance import code_of
from prspec.language.syntax import names_in, needed_for

T = TypeVar("T")

#: How the rows are stored. Numba compiles a kernel once for each, so each is validated.
DENSE = "float64"
#: The shared helpers that each exact check covers.
_PRODUCTS = {
    "products": {"matrix_product", "look_ahead", "all_column_products", "radial_window_sums"},
    "contractions": {"contraction", "listed_dots"},
}


@dataclass(frozen=True)
class Verdict:
    """A check that passed."""

    subject: str
    probes: int
    worst_error: float
    #: The size of a pre-activation up to which the kernel is accurate.
    limit: float = math.inf
    #: What else the check found out, for the user to read.
    note: str = ""


@dataclass(frozen=True)
class Listing:
    """The text of one generated function."""

    imports: str
    text: str
    #: The formulas whose largest size it returns.
    watched: list[str]
    #: The libraries and shared helpers that it uses, and the generated functions that it calls.
    imported: list[str]
    callees: list[str]


class Generator(Protocol):
    """Makes the parts of one spec's module. Each method gives None if there is no such part."""

    def listing(self, name: str) -> Listing | None: ...

    def table(self, name: str) -> Any: ...


Check = Callable[["Kernels", str, str], Verdict]


class Kernels:
    """Without `check`, the gate is open: that is how validation itself calls the kernels."""

    def __init__(
        self,
        spec: Spec,
        generator: Generator,
        build: Callable[[Spec], "Kernels"],
        check: Check | None = None,
    ) -> None:
        self.spec = spec
        self.generator = generator
        #: Gives the kernels of another spec, such as a transformed copy of this one.
        self.build = build
        self._check = check
        #: The text of a file whose functions and tables take the place of generated ones.
        self._file = ""
        self._loaded: dict[str, Any] = {}
        self._verdicts: dict[tuple[str, str], Verdict] = {}

    def running(self, source: str) -> Self:
        """With whatever a file defines in place of what is generated. The file is run."""
        other = type(self)(self.spec, self.generator, self.build, self._check)
        other._file = code_of(source)
        other._loaded = dict(vars(self.load(other._file, {})))
        return other

    @staticmethod
    def load(code: str, callees: Mapping[str, Any]) -> ModuleType:
        return cache.load_code(code, callees)

    def is_loaded(self, name: str) -> bool:
        return name in self._loaded

    def has(self, name: str) -> bool:
        """Whether the spec has this function or table. To find out may mean generating it."""
        return self.generator.listing(name) is not None or self.generator.table(name) is not None

    def _listings(self, name: str) -> list[Listing]:
        """A kernel's, then those of all that it calls. A check of facts has no kernel."""
        if (listing := self.generator.listing(name)) is None:
            return []
        return [listing, *(part for callee in listing.callees for part in self._listings(callee))]

    def watched(self, name: str) -> list[str]:
        """The formulas whose largest size a kernel returns."""
        return [formula for listing in self._listings(name)[:1] for formula in listing.watched]

    def products(self, name: str) -> list[str]:
        """Which of the shared products a kernel uses."""
        used = {helper for listing in self._listings(name) for helper in listing.imported}
        return [kind for kind, helpers in _PRODUCTS.items() if helpers & used]

    def blank(self, shape: int | tuple[int, ...]) -> Floats:
        """Room for a kernel's output.

        Under validation it is NaN: reused memory could still hold the right answer in a place
        that the kernel fails to write.
        """
        return np.empty(shape) if self._check else np.full(shape, math.nan)

    def table(self, name: Table[T]) -> T:
        """Plain data that the compiler found out."""
        return cast(T, self._loaded[name] if name in self._loaded else self.generator.table(name))

    def get(self, name: Kernel[T], layout: str = DENSE) -> T:
        """The function `name`, fit to be called with rows stored as `layout`."""
        self.limit(name, layout)
        return cast(T, self._function(name))

    def _function(self, name: str) -> Any:
        if name not in self._loaded:
            if (listing := self.generator.listing(name)) is None:
                raise LookupError(f"`{self.spec.name}` has no kernel `{name}`")
            callees = {callee: self._function(callee) for callee in listing.callees}
            module = self.load(f"{listing.imports}\n\n\n{listing.text}\n", callees)
            self._loaded[name] = getattr(module, name)
        return self._loaded[name]

    def limit(self, name: str, layout: str = DENSE) -> float:
        return self.verdict(name, layout).limit if self._check else math.inf

    def verdict(self, name: str, layout: str = DENSE) -> Verdict:
        """Validate a kernel, unless the cache knows that it has passed here."""
        if (name, layout) not in self._verdicts:
            code = [self._file, *(listing.text for listing in self._listings(name))]
            formulas = _formulas_behind(self.spec, name)
            key = cache.digest(name, layout, *code, formulas, *environment())
            place = cache_folder("verdicts", key)
            stored = cache.remembered(place, key, lambda: asdict(self.check_afresh(name, layout)))
            self._verdicts[name, layout] = Verdict(**stored)
        return self._verdicts[name, layout]

    def check_afresh(self, name: str, layout: str = DENSE) -> Verdict:
        assert self._check is not None
        ungated = copy.copy(self)
        ungated._check = None
        return self._check(ungated, name, layout)


def _formulas_behind(spec: Spec, kernel: str) -> str:
    """All of a spec that bears on the check of a kernel."""
    outputs = {"scores": "g", "score_changes": "g", "design": "g", "penalty_gradient": "penalty"}
    outputs |= {"penalty_product": "penalty"}
    if isinstance(spec, WeightedSpec):
        outputs |= {"predictions": spec.predict[-1].name} if spec.predict else {}
        if output := outputs.get(kernel.removesuffix("_sparse")):
            names = needed_for(spec.formulas.values(), output) | names_in(*spec.features.formulas)
            read = (formula for formula in spec.formulas.values() if formula.name in names)
            formulas = [(f.head, f.shape, f.body) for f in (*spec.weights, *read)]
            constants = [entry for entry in spec.constants.items() if entry[0] in names]
            layout = [(f.head, f.shape) for f in spec.fixed], spec.columns, spec.several_targets
            return repr((formulas, constants, layout, spec.task, spec.variant, spec.features))
    stated = (entry for entry in spec.document.items() if entry[0] not in ("name", "description"))
    return json.dumps([sorted(stated), spec.variant])


def environment() -> tuple[str, ...]:
    """All that a verdict depends on besides the code and the spec."""
    import llvmlite.binding
    import numba

    try:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot read them on every processor
        features = ""
    target = numba.config.CPU_NAME, numba.config.CPU_FEATURES, numba.config.ENABLE_AVX
    return (
        cache.fingerprint("language", "verify", "kernels/support"),
        *(sys.version, numba.__version__, llvmlite.__version__, np.__version__),
        *(llvmlite.binding.get_host_cpu_name(), features, str(target)),
    )
