"""Words have no order of their own, and some specs need one."""

from collections.abc import Sequence

from prspec.arrays import Vector
from prspec.data.cells import any_number
from prspec.data.labels import ranking
from prspec.errors import DataError
from prspec.language import Spec
from prspec.language.order import counts_classes, steps_through_classes
from prspec.wording import listed


def check_order_of(spec: Spec, y: object, classes: Vector) -> list[str]:
    """For labels in Python."""
    if classes.dtype.kind in "biuf" or ranking(y):
        return []
    remedy = "State it with an ordered categorical or a Polars Enum, or number the classes."
    return check_unstated_order(spec, [*map(str, classes)], remedy)


def check_unstated_order(spec: Spec, classes: Sequence[str], remedy: str) -> list[str]:
    """For classes that were sorted for want of a stated order. Returns any warning."""
    numbers = [number for number in map(any_number, classes) if number is not None]
    if len(classes) <= 2 or (len(numbers) == len(classes) and numbers == sorted(numbers)):
        return []
    sentence = (
        f"`{spec.name}` depends on the order of the classes, and only the alphabet gives them one: "
        f"{listed(classes)}. {remedy}"
    )
    if steps_through_classes(spec):
        raise DataError(sentence)
    # An index may be a number for other reasons, as in a sum over the pairs with j < c.
    return [sentence] if counts_classes(spec) else []
