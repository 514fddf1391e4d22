"""Options that belong together are the fields of a dataclass, which a command takes as one."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Any


def ungrouped(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with a parameter for each field."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field: given.pop(field) for field in fields[name]})
        command(**given)

    flat = [field for name in own for field in fields.get(name, {name: own[name]}).values()]
    vars(run)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run
