"""The commands for writing specs: list, new and schema."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from prspec.cli import common, completion, destinations
from prspec.errors import DataError
from prspec.files import writing

_FORMS = {
    "discriminants": "Forms, for `discriminant:`",
    "criteria": "Criteria, for `criterion:`",
    "rules": "Rules, for `update:` or its `rule:`",
}


def list_specs(as_json: common.AsJson = False) -> None:
    """Show the shipped specs, and the named parts that a spec can use.

    \b
    prspec list
    prspec list --json
    """
    from prspec.language import library, load_spec
    from prspec.language.document import read_file

    specs = [load_spec(name) for name in library.shipped()]
    forms = {
        folder: {
            name: str(read_file(path, name).get("description", "")).strip()
            for name, path in library.shipped(folder).items()
        }
        for folder in _FORMS
    }
    if as_json:
        keys = ("name", "task", "family", "constants", "description")
        common.print_json({"specs": [{k: getattr(s, k) for k in keys} for s in specs], **forms})
        return
    rows = [["Spec", "Task", "Constants", "Description"]]
    rows += [[s.name, s.task, " ".join(s.constants), _first_sentence(s.description)] for s in specs]
    common.print_table(rows)
    for folder, title in _FORMS.items():
        print(f"\n{title}")
        common.print_table([(n, _first_sentence(d)) for n, d in forms[folder].items()], "  ")


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.) (?=[A-Z])", " ".join(text.split()))[0]


def new(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The spec's name, or the path of its file.")
    ],
    source: Annotated[
        str,
        typer.Option(
            "--from",
            metavar="SPEC",
            help="The spec to start from.",
            autocompletion=completion.specs,
        ),
    ] = "logistic",
) -> None:
    """Write NAME.yaml, a commented spec that trains as it is.

    \b
    prspec new my-loss
    prspec new specs/my-rule --from perceptron
    """
    import shlex

    from prspec.language import load_spec
    from prspec.language.authoring.starter import SCHEMA_FILE, starter

    path = Path(name if name.lower().endswith((".yaml", ".yml")) else f"{name}.yaml")
    if not re.fullmatch(r"\w[\w. -]{0,99}", path.stem):
        raise DataError(f"a spec's name holds letters, digits, `-` and `_`, and `{name}` does not")
    spec = load_spec(source)
    text = starter(spec, path.stem, with_schema=path.with_name(SCHEMA_FILE).is_file())
    try:
        with writing(path), path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise DataError(f"{path} exists, so it is left alone. Choose another name.") from None
    sample, typed = "diabetes" if spec.task == "regression" else "iris", shlex.quote(str(path))
    print(f"Wrote {path}. Edit its formulas, then:\n\n  prspec derive {typed}")
    print(f"  prspec train {typed} sample:{sample} --cv 5")


def schema(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: standard output.")
    ] = None,
) -> None:
    """Print a JSON Schema of specs, for editors.

    With it they complete and check keys. `prspec new` links a spec to the prspec.schema.json in
    its folder.

    \b
    prspec schema --out prspec.schema.json
    """
    from prspec.language.authoring.schema import json_schema

    if out:
        if out.suffix != ".json":
            raise DataError(f"--out names the schema's own file, which ends in .json, not {out}")
        destinations.check(out, inputs=[])
    with destinations.text_output(out) as stream:
        print(json.dumps(json_schema(), indent=2), file=stream)
