"""A generated module behind a gate: a kernel is handed out only once it has been validated."""

import math
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.kernels import cache
from prspec.language import Spec
from prspec.language.provenance import code_of

#: How the rows are stored. Numba compiles a kernel once for each, so each is validated.
DENSE = "float64"


@dataclass(frozen=True)
class Verdict:
    """A check that passed."""

    subject: str
    probes: int
    worst_error: float
    #: The reach up to which the kernel is accurate.
    limit: float = math.inf
    #: What else the check found out, for the user to read.
    note: str = ""


class Kernels:
    """Without `check`, the gate is open: that is how validation itself calls the kernels."""

    def __init__(
        self,
        spec: Spec,
        source: str,
        build: Callable[[Spec], "Kernels"],
        check: Callable[["Kernels", str, str], Verdict] | None = None,
    ) -> None:
        self.spec = spec
        self.source = source
        #: Gives the kernels of another spec, such as a transformed copy of this one.
        self.build = build
        self._check = check
        self._module = self.load(code_of(source))
        self._verdicts: dict[tuple[str, str], Verdict] = {}

    @staticmethod
    def load(code: str) -> ModuleType:
        return cache.load_code(code)

    def has(self, name: str) -> bool:
        return hasattr(self._module, name)

    def blank(self, shape: int | tuple[int, ...]) -> Floats:
        """Room for a kernel's output.

        Under validation it is NaN: reused memory could still hold the right answer in a place
        that the kernel fails to write.
        """
        return np.empty(shape) if self._check else np.full(shape, math.nan)

    def table(self, name: str) -> Any:
        """Plain data that the module carries."""
        return getattr(self._module, name)

    def get(self, name: str, layout: str = DENSE) -> Any:
        """The function `name`, fit to be called with rows stored as `layout`."""
        self.limit(name, layout)
        return getattr(self._module, name)

    def limit(self, name: str, layout: str = DENSE) -> float:
        return self.verdict(name, layout).limit if self._check else math.inf

    def verdict(self, name: str, layout: str = DENSE) -> Verdict:
        """Validate a kernel, unless the cache knows that it has passed here."""
        if (name, layout) not in self._verdicts:
            key = cache.digest(name, layout, self.spec.digest, *environment())
            place = cache.folder("verdicts", Path(str(self._module.__file__)).parent.name)
            stored = cache.remembered(place, key, lambda: asdict(self.check_afresh(name, layout)))
            self._verdicts[name, layout] = Verdict(**stored)
        return self._verdicts[name, layout]

    def check_afresh(self, name: str, layout: str = DENSE) -> Verdict:
        assert self._check is not None
        return self._check(type(self)(self.spec, self.source, self.build), name, layout)


def environment() -> tuple[str, ...]:
    """All that a verdict depends on besides the code and the spec."""
    import llvmlite.binding
    import numba

    target = numba.config.CPU_NAME, numba.config.CPU_FEATURES, numba.config.ENABLE_AVX
    return (
        cache.fingerprint("language", "verify"),
        *(sys.version, numba.__version__, llvmlite.__version__, np.__version__, str(target)),
        llvmlite.binding.get_host_cpu_name(),
        _host_features(),
    )


def _host_features() -> str:
    import llvmlite.binding

    try:
        return str(llvmlite.binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot read them on every processor
        return ""
