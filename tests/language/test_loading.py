import pickle

import pytest

from prspec import SpecError
from prspec.language import load_spec, load_stored
from prspec.language.library import shipped

BASE = """\
task: binary
constants:
  eta: 1e-3
discriminant: linear
criterion:
  loss: log(1 + exp(-z*g))
update:
  protocol: single-sample
  rule:
    a: a - eta*grad
"""


@pytest.fixture
def written(tmp_path):
    def write(text, name="mine.yaml"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def test_an_error_points_at_the_fault(written):
    path = written(BASE.replace("log(1 + exp(-z*g))", '"-log(sigmiod(z*g))"'))
    with pytest.raises(SpecError) as error:
        load_spec(path)
    assert str(error.value).splitlines() == [
        f"{path}:6:15: unknown function `sigmiod`",
        '      loss: "-log(sigmiod(z*g))"',
        "                  ^",
        "Did you mean `sigmoid`?",
    ]


def test_an_error_in_a_folded_formula_has_its_own_line(written):
    path = written(BASE.replace("log(1 + exp(-z*g))", ">\n    log(1 +\n      exp(-z*gg))"))
    with pytest.raises(SpecError, match=r":8:14: unknown name `gg`"):
        load_spec(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-z*g", "-y*g", "The target is `z`"),
        ("-z*g", "-g[label]", "takes no index"),
        ("-z*g", "-z*w[i]", "index `i` is not defined"),
        ("-z*g", "-z*sum(i, w[i]*y[i])", "counts the features x, but here `y`"),
        ("-z*g", "-z*sum(j, g)", "how many values the index `j` takes"),
        ("-z*g", "-z*dot(w, x)", r"write `sum\(i"),
        ("-z*g", "z", "does not depend on the weights"),
        ("  loss:", "  penalty: g^2\n  loss:", "weights alone"),
        ("  loss:", "  penality: w0^2\n  loss:", "Did you mean `penalty`"),
        ("  loss:", "  p: q\n  q: g\n  loss:", "Move it up"),
        ("  loss:", "  reduce: avg\n  loss:", "must be `mean` or `sum`"),
        ("  loss:", "  los:", "Did you mean `loss`"),
        ("criterion:", "critereon:", "Did you mean `criterion`"),
        ("task: binary", "task: Binary", "Did you mean `binary`"),
        ("task: binary", "task: multiclass", r"needs `g\[c\]`"),
        ("task: binary", "name: ../up\ntask: binary", "file name"),
        ("task: binary", "task: binary\ntask: binary", "given twice"),
        ("task: binary", "task: &x binary\nname: *x", "aliases"),
        ("task: binary", "task: !!python/object/apply:os.getcwd []", "only data"),
        ("1e-3", ".nan", "must be a number"),
        ("1e-3", "1e999", "range of float64"),
        ("  eta:", "  exp: 1\n  eta:", "reserved"),
        ("  eta:", "\teta:", "tab"),
        ("linear", "liner", "Did you mean `linear`"),
        ("\n  loss: log(1 + exp(-z*g))", " {loss: max(0, -z*g)}", "in quotes"),
        ("a: a - eta*grad", "w: w - eta*grad", "one vector, `a`"),
        ("a: a - eta*grad", "a: a + z*y", "one vector over `y`"),
        ("a: a - eta*grad", "a: a - H*grad", "only in `H @ v`"),
        ("a: a - eta*grad", "step: eta*grad", "never assigns `a`"),
        ("a: a - eta*grad", "eta: eta/2\n    a: a - eta*grad", "cannot change"),
        ("single-sample", "batch\n  when: g > 0", "tests one sample"),
        ("single-sample", "online\n  when: g", "a condition is needed"),
        ("single-sample", "online\n  stop: grad < 1", "whole vector"),
        ("task: binary", "task: binary\n#" + "x" * 300_000, "256 kB"),
    ],
    ids=lambda case: case[:25],
)
def test_a_fault_gets_its_own_message(written, old, new, message):
    with pytest.raises(SpecError, match=message):
        load_spec(written(BASE.replace(old, new)))


def test_a_file_from_windows_reads_the_same(written):
    clean = load_spec(written(BASE))
    assert clean.name == "mine"
    assert clean.constants == {"eta": 0.001}
    assert load_spec(written("\ufeff" + BASE.replace("\n", "\r\n"))).digest == clean.digest


def test_an_edited_file_is_read_afresh(written):
    load_spec(written(BASE))
    assert load_spec(written(BASE.replace("1e-3", "2e-3"))).constants == {"eta": 0.002}


def test_extends_replaces_keys_and_merges_constants(written):
    written("name: parent\n" + BASE, "parent.yaml")
    text = "extends: parent.yaml\nconstants: {b: 2}\ncriterion:\n  loss: (b - z*g)^2\n"
    child = load_spec(written(text, "child.yaml"))
    assert child.name == "child"
    assert child.constants == {"eta": 0.001, "b": 2}
    assert child.document["criterion"] == {"loss": "(b - z*g)^2"}
    assert child.rule.protocol == "single-sample"


def test_extends_may_not_go_in_a_circle(written):
    written("extends: b.yaml", "a.yaml")
    with pytest.raises(SpecError, match="circle"):
        load_spec(written("extends: a.yaml", "b.yaml"))


def test_a_named_rule_brings_state_and_yields_to_the_specs_constants(written):
    spec = load_spec(written(BASE.replace("\n    a: a - eta*grad", " momentum")))
    assert spec.constants == {"eta": 0.001, "mu": 0.9}
    assert [line.name for line in spec.rule.state] == ["velocity"]
    assert spec.rule.protocol == "single-sample"


def test_an_authors_own_rule_can_be_named_like_a_shipped_one(written):
    written("constants: {c: 3}\nupdate:\n  rule:\n    a: a - c*sign(grad)\n", "signs.yaml")
    spec = load_spec(written(BASE.replace("\n    a: a - eta*grad", " signs.yaml")))
    assert spec.constants["c"] == 3


def test_a_stored_spec_cannot_name_a_file(written):
    with pytest.raises(SpecError, match="not a known name"):
        load_stored({"extends": str(written(BASE))})


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_spec_survives_being_stored(name):
    spec = load_spec(name)
    assert spec.name == name
    assert pickle.loads(pickle.dumps(spec)).digest == spec.digest
