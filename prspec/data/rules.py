"""What an encoder has learned, as plain data. Model files hold it, so it is checked on loading."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, model_validator

from prspec.errors import DataError
from prspec.language.schema import Domain


class _Checked(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True
    )


class NumberRule(_Checked):
    """The feature is (value − center) / scale, with `fill` for a missing value."""

    kind: Literal["number"] = "number"
    name: str
    fill: float
    center: float
    scale: PositiveFloat

    @property
    def feature_names(self) -> list[str]:
        return [self.name]


class CategoryRule(_Checked):
    """A 0/1 feature for each category. Two categories need only the second's.

    A missing value counts as `fill`. The empty category stands for missing values themselves.
    """

    kind: Literal["category"] = "category"
    name: str
    categories: list[str]
    fill: str | None

    @property
    def feature_names(self) -> list[str]:
        shown = self.categories[1:] if len(self.categories) == 2 else self.categories
        return [f"{self.name}={category or '(missing)'}" for category in shown]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.categories)) != len(self.categories):
            raise ValueError("a category is repeated")
        if self.fill is not None and self.fill not in self.categories:
            raise ValueError("`fill` is not one of the categories")
        return self


class SparseRule(_Checked):
    width: Annotated[int, Field(ge=1, lt=2**31)]
    first_index: Annotated[int, Field(ge=0, le=1)]
    scales: list[PositiveFloat] | None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.scales is not None and len(self.scales) != self.width:
            raise ValueError("there is not one scale for each feature")
        return self


class Binding(_Checked):
    """Where a table holds one of a spec's columns, or its several targets."""

    name: str
    domain: Domain
    per_class: bool
    sources: Annotated[list[str], Field(min_length=1)]
    #: If there are any, it is 1 where the cell is one of them, or with `negated` none of them.
    values: list[str] = []
    negated: bool = False
    #: Whether prediction reads it.
    predicts: bool = False


class Rules(_Checked):
    # The training file's columns, in order, for matching a file by position.
    file_columns: list[str]
    has_header: bool
    target: str | None
    columns: list[Annotated[NumberRule | CategoryRule, Field(discriminator="kind")]]
    sparse: SparseRule | None
    # The marks that --missing named.
    missing: list[str] = []
    # Of the columns that have one. Formats 1 and 2 did not record them.
    units: dict[str, str] | None = None
    # If there are several. `target` is then the first.
    targets: Binding | None = None
    bindings: list[Binding] = []

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [rule.name for rule in self.columns]
        if bool(names) == (self.sparse is not None):
            raise ValueError("there must be either columns or sparse features")
        if len(set(names)) != len(names) or len(set(self.file_columns)) != len(self.file_columns):
            raise ValueError("a column is repeated")
        if self.target in names or not {*self.file_columns, None} >= {*names, self.target}:
            raise ValueError("the features and the target are not distinct columns of the file")
        for binding in filter(None, [self.targets, *self.bindings]):
            if not {*binding.sources} <= {*self.file_columns}:
                raise ValueError(f"`{binding.name}` is read from a column that the file lacked")
        return self

    @classmethod
    def checked(cls, data: object) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"])) or "its top level"
            raise DataError(
                f"The saved preprocessing is damaged at {where}: {fault['msg']}."
            ) from error
