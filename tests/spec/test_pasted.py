import pytest

from prspec.errors import SpecError
from prspec.spec import load_spec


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
