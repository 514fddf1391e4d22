"""Rewrite `generated/` and `docs/gallery.md` from the shipped specs."""

import re
from pathlib import Path

from prspec.compiler.stages import update_lines
from prspec.language import load_spec
from prspec.language.library import shipped
from prspec.training import build

ROOT = Path(__file__).resolve().parent.parent
GALLERY = ROOT / "docs" / "gallery.md"
_INTRODUCTION = """\
# The shipped specs

Each is a file in `specs/` with no power that yours lacks. `prspec derive NAME` prints the whole
derivation, and `prspec new mine --from NAME` makes a copy to edit. `tools/regenerate.py` writes
this page.
"""


def gallery() -> str:
    specs = [load_spec(name) for name in shipped()]
    parts = [_INTRODUCTION, "| Spec | Task | Description |\n|---|---|---|"]
    parts += [f"| [{s.name}](#{s.name}) | {s.task} | {s.description} |" for s in specs]
    for spec in specs:
        text = shipped()[spec.name].read_text(encoding="utf-8")
        text = re.sub(r"^(name|description):.*\n(?:  .*\n)*", "", text, flags=re.MULTILINE)
        equations = "\n".join(update_lines(spec))
        code = f"../generated/{spec.module_name}.py"
        parts.append(f"\n## {spec.name}\n\n{spec.description} [Generated code]({code}).\n")
        parts.append(f"```yaml\n{text.strip()}\n```\n\n```text\n{equations}\n```")
    return "\n".join(parts) + "\n"


def main() -> None:
    folder = ROOT / "generated"
    written = {build.write_module(load_spec(name), folder) for name in shipped()}
    for stale in set(folder.glob("*.py")) - written:
        print(f"{stale} belongs to no shipped spec")
    GALLERY.write_text(gallery(), encoding="utf-8")


if __name__ == "__main__":
    main()
