import pytest

import layerfold as lf
from layerfold.dialect import Activation, rule


@pytest.fixture
def network():
    network = lf.Network()
    x = network.input("x", lf.TensorType((2, 3)))
    network.output("y", network.activation(x, "square", name="sq"))
    return network


def test_a_users_rule_fires_and_its_layers_keep_the_name(network):
    @rule
    def square_as_product(op: Activation):
        if op.function == "square":
            return op.network.elementwise_binary(op.input, op.input, "mul")
        return None

    (op,) = lf.optimize(network, [square_as_product]).ops
    assert (op.mnemonic, op.name) == ("elementwise_binary", "sq")


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda op: op.network.activation(op.input, "square"), "never settle"),
        (lambda op: op.network.reshape(op.input, (6,)), r"the replacement is float32\[6\]"),
        (lambda op: op.result, "computed before it"),
        (lambda op: op.network.activation(op.result, "abs"), "computed after"),
        (lambda op: 3, "expected a value"),
    ],
)
def test_a_faulty_rule_is_named_and_harms_nothing(network, replacement, message):
    @rule
    def faulty(op: Activation):
        return replacement(op)

    before = str(network)
    with pytest.raises(lf.NetworkError, match=rf'rule faulty on layer "sq".*{message}'):
        lf.optimize(network, [faulty])
    assert str(network) == before


def test_a_rule_must_say_what_it_matches():
    with pytest.raises(lf.NetworkError, match="annotate its argument"):
        rule(lambda op: None)
