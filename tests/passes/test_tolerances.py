"""Approximate rules and passes."""

import math

import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import (
    Activation,
    Arithmetic,
    Comparison,
    DefineSize,
    MemCopy,
    Sizes,
    constant_value,
    rule,
)
from layerfold.passes import RuleSet, graph_pass


def network_of(function, type=None):
    network = lf.Network()
    network.output("y", function(network, network.input("x", type or lf.TensorType((100,)))))
    return network


def marked(network, x):
    return network.mem_copy(x, name="spot")


def as_rule(change, tolerance):
    @rule(tolerance=tolerance)
    def nearly(op: MemCopy):
        return change(op.input)

    return nearly


def as_pass(change, tolerance):
    @graph_pass(exact=False, tolerance=tolerance)
    def nearly(network):
        for op in network:
            if isinstance(op, MemCopy):
                with network.before(op):
                    network.replace(op, change(op.input))

    return nearly


either = pytest.mark.parametrize("made", [as_rule, as_pass])


@either
def test_the_error_is_given_beside_the_tolerance(made):
    network = network_of(marked)
    assert lf.optimize(network, [made(lambda x: x * 1.02, 0.021)], check=True).ops[-1].kind == "mul"
    lf.optimize(network, [tight := made(lambda x: x * 1.02, 0.019)])
    with pytest.raises(lf.CheckError, match=r'nearly.*"spot".* of 0.019: .*off by 0.02 of its'):
        lf.optimize(network, [tight], check=True)


@either
def test_it_holds_in_a_branch(made):
    inner = network_of(marked)
    outer = network_of(
        lambda n, x: n.conditional(n.input("if", lf.TensorType((), bool)), [x], inner, inner)
    )
    with pytest.raises(lf.CheckError, match=r"off by 0\.5 "):
        lf.optimize(outer, [made(lambda x: x * 1.5, 0.1)], check=True)


@either
def test_codes_are_judged_by_what_they_mean(made):
    def scaled(x):
        return x.network.activation(x, "linear", alpha=1.25, quantization=x.type.quantization)

    network = network_of(marked, lf.TensorType((2,), "uint8", lf.Quantization(0.5, 200)))
    with pytest.raises(lf.CheckError, match=r"off by 0\.25 "):
        lf.optimize(network, [made(scaled, 0.2)], check=[np.uint8([208, 184])])


@either
@pytest.mark.parametrize(
    ("change", "given", "message"),
    [(lambda x: x / x * x, [0, 1], "NaN or infinite"), (lambda x: x + 1, [0, 0], "off by inf")],
)
def test_no_tolerance_covers_a_new_nan_or_a_change_to_zeros(made, change, given, message):
    network = network_of(marked, lf.TensorType((2,)))
    with pytest.raises(lf.CheckError, match=message):
        lf.optimize(network, [made(change, 100)], check=[np.float32(given)])


def test_bools_and_indices_are_counted():
    def strictly(op: Comparison):
        return op.network.comparison(*op.operands, "greater") if op.operation != "greater" else None

    network = network_of(lambda n, x: n.comparison(x, x.like(0), "greater_equal"))
    inputs = [np.arange(100, dtype="f") // 3]
    lf.optimize(network, [rule(strictly, tolerance=0.04)], check=inputs)
    with pytest.raises(lf.CheckError, match=r"0\.03 of the elements differ"):
        lf.optimize(network, [rule(strictly, tolerance=0.02)], check=inputs)


@rule
def product_as_linear(op: Arithmetic):
    if op.kind == "mul" and (factor := constant_value(op.right)) is not None:
        return op.network.activation(op.left, "linear", alpha=float(factor))
    return None


@rule
def relu_as_clamp(op: Activation):
    return op.network.activation(op.input, "clamp", min=0) if op.function == "relu" else None


def test_the_exact_rules_after_an_approximation_do_not_take_its_blame():
    def layers(network, x):
        y = network.activation(marked(network, x), "relu")
        _, count = network.true_places(network.comparison(y, y.like(4), "greater"))
        network.define_size(count, "count")  # The checker evaluates all this beforehand.
        return network.activation(network.sizes(["count"], ()), "relu")

    @rule
    def size_as_its_definition(op: Sizes):
        return next(each.result for each in op.network if isinstance(each, DefineSize))

    exact = product_as_linear, relu_as_clamp, size_as_its_definition
    rules = RuleSet("all", [as_rule(lambda x: x * 1.2, 0.3), *exact])
    rewritten = lf.optimize(network_of(layers), [rules], check=True)
    functions = [op.function for op in rewritten if isinstance(op, Activation)]
    assert functions == ["linear", "clamp", "clamp"]


@either
@pytest.mark.parametrize("tolerance", [-1, math.nan, math.inf, "0.1", True])
def test_a_tolerance_is_a_number(made, tolerance):
    with pytest.raises(lf.InputError, match="nearly: its tolerance must be a number"):
        made(abs, tolerance)


@pytest.mark.parametrize("decorator", [rule, graph_pass])
def test_a_tolerance_is_given_by_name(decorator):
    with pytest.raises(lf.InputError, match=r"by name: .*tolerance=0\.01"):
        decorator(0.1)
