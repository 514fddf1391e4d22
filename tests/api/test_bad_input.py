"""Whatever is typed, only a PrspecError comes out."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from prspec import PrspecError
from prspec.compiler.stages import generate
from prspec.language import load_spec
from prspec.language.library import shipped
from prspec.language.parser import parse

SEEDED = {"derandomize": True, "deadline": None, "database": None, "phases": [Phase.generate]}
WORDS = [
    *"g z t x w w0 i j y a k grad H label n d pi lambda 0 1 2.5 1e308 1e-320".split(),
    *"+ - * / ^ @ ( ) [ ] , < <= == != and not".split(),
    *"sum( max( where( log( exp( abs( sqrt( norm( solve( logsumexp( max_over( diff(".split(),
]
FRAGMENTS = [
    *WORDS,
    "\n",
    ": ",
    "  ",
    "- ",
    '"',
    "'",
    "#",
    "{",
    "}",
    "&",
    "!",
    "|",
    "\0",
    "é",
    "auto",
]
TEXTS = {name: path.read_text("utf-8") for name, path in shipped().items()}


@settings(max_examples=600, **SEEDED)
@given(st.text(max_size=20) | st.lists(st.sampled_from(WORDS), max_size=14).map(" ".join))
def test_the_parser(text):
    with suppress(PrspecError):
        assert parse(text) is not None


@settings(max_examples=300, **SEEDED)
@given(st.randoms(use_true_random=True))
def test_a_shipped_spec_with_a_slip_of_the_hand(tmp_path_factory, random):
    text = TEXTS[random.choice(list(TEXTS))]
    place = random.randrange(len(text))
    text = (
        text[:place] + random.choice(["", *FRAGMENTS]) + text[place + random.choice([0, 1, 1, 9]) :]
    )
    path = tmp_path_factory.getbasetemp() / "slip.yaml"
    path.write_text(text, "utf-8")
    with suppress(PrspecError):
        assert load_spec(path).task


@settings(max_examples=40, **SEEDED)
@given(st.randoms(use_true_random=True))
def test_an_odd_formula_is_compiled_or_refused(random):
    def formula(depth):
        if depth == 0:
            return random.choice(["g", "g", "z", "t", "0", "1", "-1", "1e308", "1e-300", "d", "pi"])
        shapes = ["({}+{})", "({}-{})", "({}*{})", "({}/{})", "({})^({})", "max({},{})", "({}<{})"]
        shapes += [
            f"{name}({{}})" for name in "log exp sqrt abs lgamma Phi sign log1p cosh".split()
        ]
        return random.choice(shapes).format(formula(depth - 1), formula(random.randrange(depth)))

    with suppress(PrspecError):
        spec = load_spec({"extends": "perceptron", "criterion": {"loss": f"g*{formula(3)}"}})
        compile(generate(spec), "generated", "exec")


@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory with setrlimit")
def test_input_past_the_limits_is_refused_under_a_memory_cap(tmp_path):
    script = r"""
import resource, sys
from pathlib import Path
import numpy as np
import prspec
resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
folder = Path(sys.argv[1])
def loss(formula):
    return f"extends: perceptron\ncriterion:\n  loss: {formula}\n"
letters = [f"i{n}" for n in range(30)]
nest = "".join(f"sum({i}, x[{i}]*" for i in letters) + "g" + ")" * 30
bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
texts = [
    loss("g*9^9^9"), loss("(2*g)^(9^9)"), loss("((((3*g)^999)^999)^999)^999"),
    loss("(" * 4000 + "g" + ")" * 4000), loss("g*x[2000000000]"), loss(nest),
    bomb, "a: " + "[" * 100000, "extends: spec.yaml", "#" * 300000,
]
def attempt(action):
    try:
        action()
        print("accepted")
    except prspec.PrspecError:
        print("refused")
for text in texts:
    (folder / "spec.yaml").write_text(text)
    attempt(lambda: prspec.load(folder / "spec.yaml"))
attempt(lambda: prspec.Classifier("mlp", {"hidden": 1e9}).fit(np.eye(3), [0, 1, 2]))
"""
    command = [sys.executable, "-c", script, tmp_path]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output(command, text=True, timeout=300, env=environment)
    assert output.split() == ["refused"] * 11
