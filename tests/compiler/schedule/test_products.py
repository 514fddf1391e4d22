"""However a layer is written, it becomes a matrix product, and agrees with the reference."""

import pytest
from fuzzing.interpreted import InterpretedKernels
from fuzzing.random_specs import outcome

from prspec.compiler.stages import generate
from prspec.language import load_spec


def network(matrix, layer, protocol):
    return {
        "task": "regression",
        "constants": {"eta": 0.1},
        "discriminant": {
            "sizes": {"j": 3},
            "weights": {matrix: 0.1, "s[i]": 1, "v[j]": 0.1},
            "g": f"sum(j, v[j]*tanh(sum(i, {layer}))) + sum(i, s[i]*x[i])",
        },
        "criterion": {"loss": "(t - g)^2", "penalty": "sum(i, s[i]^2)"},
        "update": {"protocol": protocol, "rule": {"a": "0.9*a - eta*grad"}},
    }


@pytest.mark.parametrize(
    ("matrix", "layer", "protocol", "function", "products"),
    [
        # Forward, and one for each of the gradients of w and s.
        ("w[j,i]", "softplus(w[j,i])*s[i]*x[i]^2", "mini-batch", "loss_gradient", 3),
        ("w[i,j]", "w[i,j]*x[i]", "single-sample", "steps", 3),
    ],
)
def test_a_layer_is_a_matrix_product(matrix, layer, protocol, function, products):
    document = network(matrix, layer, protocol)
    text = generate(load_spec(document)).split(f"def {function}(")[1].split("\ndef ")[0]
    assert sum(map(text.count, ("matrix_product(", "look_ahead(", "catch_up("))) == products
    assert outcome(document, InterpretedKernels).kind == "agreed"
