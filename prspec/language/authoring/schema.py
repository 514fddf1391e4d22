"""The JSON Schema of a spec, made from the same models that check one."""

from typing import Any

from prspec.language import density, dual, library, neighbours, schema
from prspec.language.authoring.glossary import MEANINGS

Schema = dict[str, Any]

_FORMULA = {"type": ["string", "number"]}
#: Editors that follow YAML 1.1 take 1e-4 for text.
_NUMBER_AS_TEXT = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"


def json_schema() -> Schema:
    top = _block(schema.TopLevel, "")
    keys = top["properties"]
    keys["constants"]["patternProperties"] = {r"\[": {"type": ["string", "number", "array"]}}
    keys["extends"] |= _reference("")
    keys["discriminant"] |= _name_or(_reference("discriminants"), _discriminant())
    keys["criterion"] |= _name_or(_reference("criteria", "likelihood"), _criterion())
    keys["update"] |= _name_or(_reference("rules", "auto"), _update())
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "prspec spec",
        "description": "A classifier or a regression, stated as formulas.",
        "if": {"required": ["extends"]},
        "else": {"required": top.pop("required")},
        **top,
    }


def _discriminant() -> Schema:
    weighted = _block(schema.Discriminant, "discriminant")
    weighted["properties"]["g"] = _FORMULA | {"description": MEANINGS["discriminant.g"]}
    weighted["properties"]["features"]["anyOf"] = [
        {"enum": ["augmented", "polynomial(2)"]},
        {"type": "string", "pattern": r"^polynomial\s*\("},
        {"type": "array", "items": _FORMULA, "minItems": 1},
    ]
    families: dict[str, type[schema.Block]] = {
        "window": neighbours.Windows,
        "neighbours": neighbours.Neighbours,
        "parameters": density.Density,
    }
    others = _if_it_has("kernel", _formulas("discriminant", "kernel"), weighted)
    for key, model in families.items():
        others = _if_it_has(key, _block(model, "discriminant"), others)
    markers = _formulas("discriminant", "weights", "kernel", *families)["properties"]
    # So that an empty block offers the keys of every family.
    offered = {key: {"description": entry["description"]} for key, entry in markers.items()}
    return {"properties": offered} | _if_it_has("weights", weighted, others)


def _formulas(owner: str, *keys: str) -> Schema:
    known = {key: _FORMULA | {"description": MEANINGS[f"{owner}.{key}"]} for key in keys}
    return {"type": "object", "properties": known, "additionalProperties": _FORMULA}


def _if_it_has(key: str, block: Schema, otherwise: Schema) -> Schema:
    return {"if": {"required": [key]}, "then": block, "else": otherwise}


def _criterion() -> Schema:
    prior = _block(density.Prior, "criterion")
    others = _block(schema.Criterion, "criterion")
    # A dual has `maximize` too, and only its discriminant tells it apart.
    of_dual = _block(dual.DualCriterion, "criterion")
    others["properties"] = of_dual["properties"] | others["properties"]
    others["properties"]["subject_to"]["type"] = ["array", *_FORMULA["type"]]
    listed = {"properties": {"subject_to": {"type": "array"}}}
    others |= {"if": {"required": ["loss"]}, "else": listed}
    others["anyOf"] = [{"required": [aim]} for aim in ("loss", "minimize", "maximize")]
    others = _if_it_has("log_prior", _block(density.PosteriorMode, "criterion"), others)
    return _if_it_has("hyperparameters", prior, others)


def _update() -> Schema:
    stated = _block(schema.Update, "update")
    rule = stated["properties"]["rule"]
    meaning = {"description": rule.pop("description")}
    stated["properties"]["rule"] = meaning | _name_or(_reference("rules", "auto"), rule)
    # A named rule brings its own protocol.
    stated["required"] = ["rule"]
    stated["if"] = {"properties": {"rule": {"type": "object"}}}
    stated["then"] = {"required": ["protocol"]}
    is_auto = {"properties": {"rule": {"const": "auto"}}, "required": ["rule"]}
    rules = {"if": is_auto, "then": _block(schema.AutoUpdate, "update"), "else": stated}
    return _if_it_has("posterior", _block(density.Posterior, "update"), rules)


def _name_or(name: Schema, block: Schema) -> Schema:
    """Unlike `anyOf`, this lets an editor name the key that is wrong inside a block."""
    return {"type": ["string", "object"], "if": {"type": "string"}, "then": name, "else": block}


def _reference(folder: str, *words: str) -> Schema:
    names = dict.fromkeys([*words, *library.shipped(folder), *library.shipped()])
    return {
        "anyOf": [{"enum": list(names)}, {"type": "string", "pattern": r"\.[yY][aA]?[mM][lL]$"}]
    }


def _block(model: type[schema.Block], owner: str) -> Schema:
    block = _as_yaml(model.model_json_schema())
    block.pop("description", None)
    for key, entry in block["properties"].items():
        if meaning := MEANINGS.get(f"{owner}.{key}".lstrip(".")):
            entry["description"] = meaning
    return block


def _as_yaml(node: Schema) -> Schema:
    """The models see every scalar as text, and an editor sees YAML's types."""
    node = {key: value for key, value in node.items() if key != "title"}
    if node.get("default") in ("", None, {}, []):
        node.pop("default", None)
    if options := [option for option in node.pop("anyOf", ()) if option.get("type") != "null"]:
        node |= _as_yaml(options[0]) if len(options) == 1 else {"anyOf": [*map(_as_yaml, options)]}
    elif node.get("type") == "string" and not node.keys() & {"enum", "const"}:
        node |= _FORMULA
    elif node.get("type") == "number":
        node |= _FORMULA | {"pattern": _NUMBER_AS_TEXT}
    for key in ("additionalProperties", "items"):
        if isinstance(node.get(key), dict):
            node[key] = _as_yaml(node[key])
    if "properties" in node:
        node["properties"] = {key: _as_yaml(entry) for key, entry in node["properties"].items()}
    return node
