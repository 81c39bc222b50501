"""A new op, from its definition to its execution: `python examples/new_op.py`.

As `--plugin examples/new_op.py`, it also finds the op in models that spell it out.
"""

import numpy as np

import layerfold as lf
from layerfold.dialect import (
    Arithmetic,
    Elementwise,
    ElementwiseUnary,
    Operand,
    Value,
    constant_value,
    require,
    rule,
)
from layerfold.lowering import Tensor, elementwise, lowering
from layerfold.passes import sole
from layerfold.reference import compute


class Softsign(Elementwise, name="softsign"):
    """`x / (|x| + knee)`. Its trait lets transposes and reshapes travel through it."""

    input: Operand
    knee: float = 1.0

    def infer(self) -> lf.TensorType:
        require(self.input.type.dtype == "float32", "its input must be float32")
        return self.input.type


@compute.register
def _reference(op: Softsign, x: np.ndarray) -> np.ndarray:
    return x / (np.abs(x) + op.knee)


@lowering
def lower_softsign(op: Softsign, x: Tensor) -> Tensor:
    return elementwise(lambda element: element / (abs(element) + op.knee), x, dtype=x.dtype)


@rule
def recognize_softsign(op: Arithmetic) -> Value | None:
    """x / (abs(x) + knee) -> softsign(x, knee)."""
    total = sole(op.right, Arithmetic)
    if op.kind != "div" or not total or total.kind != "add" or op.result.type.dtype != "float32":
        return None
    size, knee = sole(total.left, ElementwiseUnary), constant_value(total.right)
    if not size or (size.operation, size.input) != ("abs", op.left) or knee is None or knee.ndim:
        return None
    return op.network.build(Softsign, op.left, float(knee)).result


def main() -> None:
    network = lf.Network()
    x = network.input("x", lf.TensorType((2, 3)))
    turned = network.transpose(x, (1, 0))
    spelled_out = turned / (network.elementwise_unary(turned, "abs") + 2)
    network.output("y", network.transpose(spelled_out, (1, 0)))

    plugins = [recognize_softsign, lower_softsign]
    optimized = lf.optimize(network, [recognize_softsign, "default"], check=True)
    print("layers:", *(op.mnemonic for op in optimized))

    inputs = [np.float32([[-6, -2, 0], [2, 6, 18]])]
    (y,) = lf.Session(lf.compile(network, plugins=plugins)).run(inputs)
    np.testing.assert_allclose(y, lf.evaluate(network, inputs)[0], rtol=1e-6)
    print("y:", *y.ravel())


if __name__ == "__main__":
    main()
