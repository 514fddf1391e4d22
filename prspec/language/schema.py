"""The keys that a spec may have. pydantic checks them and converts the plain values."""

from typing import Annotated, Any, Literal, TypeVar, get_args

import pydantic
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt

from prspec.errors import SpecError, did_you_mean
from prspec.language import unsupported
from prspec.language.document import Document, plain
from prspec.language.source import Text
from prspec.language.unsupported import refusal

Task = Literal["binary", "multiclass", "multilabel", "regression"]
Domain = Literal["real", "positive", "nonnegative", "unit", "flag"]
Strategy = Literal["one-vs-rest", "one-vs-one", "kesler"]
Protocol = Literal["batch", "mini-batch", "single-sample", "online"]
Order = Literal["cyclic", "shuffled", "random"]
Precision = Literal["float64", "float32"]
Keep = Literal["last", "best", "average"]
Formulas = dict[str, str]
Tolerance = Annotated[FiniteFloat, Field(ge=0)]


class Block(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class FormulaBlock(Block):
    """A block whose other keys are the author's own formulas."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: Formulas = Field(init=False)


class TopLevel(Block):
    name: str = Field("", description="Defaults to the file's stem.")
    description: str = ""
    extends: str = Field("", description="A shipped spec's name, or a relative path.")
    task: Task
    constants: dict[str, FiniteFloat] = Field({}, description="Numbers with their defaults.")
    columns: dict[str, Domain] = Field({}, description="Further values of a row, with domains.")
    discriminant: Any = Field(description="Weights and the formula `g`, or a form's name.")
    criterion: Any = Field(None, description="The `loss` and a `penalty`, or a criterion's name.")
    update: Any = Field(None, description="`auto`, a rule's name, or a protocol with a rule.")
    multiclass: Strategy | None = Field(None, description="How a binary spec meets many classes.")
    predict: Formulas = Field({}, description="`probability`, `probability[c]` or `value`.")
    expect: Formulas = Field({}, description="Derivatives worked out by hand, to be checked.")


class Discriminant(FormulaBlock):
    sizes: Formulas = Field({}, description="The size of an index letter.")
    weights: Formulas = Field(description="Each array of weights, with its initial value.")
    features: Any = Field("augmented", description="`augmented`, `polynomial(m)` or a list.")


class Criterion(FormulaBlock):
    loss: str = Field("", description="One sample's cost.")
    minimize: str = Field("", description="In place of `loss`: a formula of means.")
    maximize: str = Field("", description="In place of `loss`: a formula of means.")
    penalty: str = Field("", description="A cost on the weights, or on means.")
    reduce: Literal["mean", "sum"] = "mean"


class Update(Block):
    protocol: Protocol
    order: Order | None = None
    batch_size: PositiveInt = 32
    rule: Formulas = Field(description="Assignments, top to bottom, or a rule's name.")
    state: Formulas = Field({}, description="Vectors kept between steps, with initial values.")
    when: str = Field("", description="Run the rule only if this holds.")
    stop: str = Field("", description="A condition that counts as convergence.")
    epochs: PositiveInt = 1000
    tol: Tolerance = 1e-6
    keep: Keep = "last"


class AutoUpdate(Block):
    rule: Literal["auto"]
    epochs: PositiveInt = 1000
    tol: Tolerance = 1e-6


B = TypeVar("B", bound=Block)

_WANTED = {
    "string_type": "one formula or word",
    "dict_type": "an indented block of `key: value` lines",
    "model_type": "an indented block of `key: value` lines",
    "float_parsing": "a number",
    "float_type": "a number",
    "finite_number": "a number within the range of float64",
    "int_parsing": "a whole number",
    "greater_than": "greater than 0",
    "greater_than_equal": "0 or more",
}


def key_of(document: Document, name: str) -> Text:
    """The key as it stands in the file, with its position."""
    key: Text = next(key for key in document if key == name)
    return key


def check_block(model: type[B], block: Any, owner: Text) -> B:
    """Check `block`, which is the value of the key `owner`, and convert its plain values."""
    try:
        return model.model_validate(plain(block))
    except pydantic.ValidationError as error:
        # A misspelt key is both unknown and missing; the first is the better complaint.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise _explain(model, block, owner, dict(problem)) from None


def _explain(model: type[Block], value: Any, key: Text, problem: dict[str, Any]) -> SpecError:
    for step in problem["loc"]:
        if problem["type"] == "missing":
            for near in value:
                if near not in model.model_fields and did_you_mean(near, [step]):
                    return key_of(value, near).error(
                        f"`{step}` is missing", did_you_mean(near, [step])
                    )
            field = model.model_fields[step]
            advice = field.description or f"It can be {' or '.join(get_args(field.annotation))}."
            return key.error(f"`{step}` is missing", advice)
        if isinstance(value, dict) and step in value:
            key, value = key_of(value, step), value[step]
    if problem["type"] == "extra_forbidden":
        known = model.model_fields
        if model is TopLevel and key in unsupported.KEYS:
            return refusal(key, f"the top-level key `{key}`", unsupported.KEYS[key])
        advice = did_you_mean(key, known) or f"The keys here are: {', '.join(known)}."
        return key.error(f"unknown key `{key}`", advice)
    place = value if isinstance(value, Text) and value else key
    if problem["type"] == "literal_error":
        expected = problem["ctx"]["expected"]
        if nearest := unsupported.CHOICES.get(str(value)):
            return refusal(place, f"`{key}: {value}`", nearest)
        advice = did_you_mean(str(value), expected.split("'")[1::2])
        return place.error(f"`{key}` must be {expected.replace(chr(39), '`')}", advice)
    wanted = f"`{key}` must be {_WANTED.get(problem['type'], 'something else')}"
    if isinstance(value, list):
        nearest = unsupported.KEYS.get(key) if key.startswith("constraint") else None
        if problem["type"] == "string_type" and not nearest:
            nearest = f"Add terms with `+`. {unsupported.LISTS}"
        return place.error(f"a list is not supported here: {wanted}", nearest or "")
    if problem["loc"][:1] == ("constants",) and problem["type"] == "float_parsing":
        return place.error(wanted, "A formula of constants goes among the other formulas.")
    return place.error(wanted)
