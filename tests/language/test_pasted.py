import pytest

from prspec.compiler.stages import generate
from prspec.errors import SpecError
from prspec.language import load_spec


def test_a_no_break_space_is_named(tmp_path):
    path = tmp_path / "pasted.yaml"
    path.write_text("name:\xa0pasted\nextends: logistic\n", encoding="utf-8")
    with pytest.raises(SpecError, match=r"1:6: .*no-break space"):
        load_spec(path)


def test_a_markdown_fence_is_named(tmp_path):
    path = tmp_path / "pasted.yaml"
    path.write_text("```yaml\nextends: logistic\n```\n")
    with pytest.raises(SpecError, match=r"1:1: this is Markdown"):
        load_spec(path)


def test_an_accent_may_be_a_character_of_its_own():
    assert load_spec({"name": "cafe\u0301", "extends": "logistic"}).name == "caf\xe9"


def test_accents_are_kept_in_a_file_name_and_in_symbols(tmp_path):
    path = tmp_path / "cafe\u0301-x\u0304.yaml"
    criterion = "{y\u0302: sigmoid(z*g), loss: -b\u0304*e\u0301*log(\u0177)}"
    constants = "{b\u0304: 1, e\u0301: 2}"
    path.write_text(f"extends: logistic\nconstants: {constants}\ncriterion: {criterion}", "utf-8")
    spec = load_spec(path)
    assert spec.name == "caf\xe9-x\u0304"
    assert spec.constants_with({"e\u0301": 3})["\xe9"] == 3
    compile(generate(spec), spec.name, "exec")
