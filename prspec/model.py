"""`prspec.load`: a compiled spec that can also show itself."""

from prspec.api.model import CompiledSpec, spec_of
from prspec.language import SpecLike


def load(spec: SpecLike | CompiledSpec) -> "Model":
    """Read a spec, build it and validate it, unless the cache has it already.

    `spec` is a path, a shipped spec's name, or the spec itself as a mapping.
    """
    return Model(spec_of(spec))


class Model(CompiledSpec):
    def derivation(self, format: str = "text") -> str:
        """What `prspec derive` prints."""
        from prspec.report import derivation

        return derivation(self.spec, format)

    def _repr_markdown_(self) -> str:
        from prspec.report.notebook import as_markdown

        return as_markdown(self.spec, self.verdicts)
