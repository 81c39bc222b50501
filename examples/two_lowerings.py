"""One layer lowered two ways, and both timed: `python examples/two_lowerings.py`."""

import timeit

import numpy as np

import layerfold as lf
from layerfold.dialect import FullyConnected
from layerfold.lowering import Access, Loops, Tensor, lowering


def is_plain(op: FullyConnected) -> bool:
    floats = all(x.type.dtype == "float32" for x in op.operands)
    return floats and op.input.rank == 2 and op.transpose_weights and not op.bias


@lowering(when=is_plain)
def three_loops(op: FullyConnected, x: Tensor, weights: Tensor) -> Tensor:
    """One `linalg.generic`, which IREE tiles and vectorizes as it sees fit."""
    loops = Loops(op.result.shape, reduced=x.shape[1:])
    (row, column), (depth,) = loops.outer, loops.inner
    factors = Access(x, [row, depth]), Access(weights, [column, depth])
    return loops.fold(lambda total, a, b: total + a * b, *factors, dtype=x.dtype, start=0)


def main() -> None:
    random = np.random.default_rng(0)
    network = lf.Network()
    x = network.input("x", lf.TensorType((64, 256)))
    weights = network.constant(random.random((128, 256), np.float32))
    network.output("y", network.fully_connected(x, weights))

    inputs = [random.random(x.shape, np.float32)]
    for name, plugins in {"generated kernel": [], "three loops": [three_loops]}.items():
        session = lf.Session(lf.compile(network, plugins=plugins))
        np.testing.assert_allclose(session.run(inputs), lf.evaluate(network, inputs), rtol=1e-4)
        seconds = min(timeit.repeat(lambda run=session.run: run(inputs), number=1, repeat=200))
        print(f"{name}: {seconds * 1e6:.0f} microseconds")


if __name__ == "__main__":
    main()
