"""An approximate rule, which is held to its tolerance: `python examples/low_rank.py`.

Or try: layerfold opt MODEL --plugin examples/low_rank.py --check --statistics
"""

import numpy as np

import layerfold as lf
from layerfold.dialect import FullyConnected, Value, constant_value, rule

DROPPED = 0.03  # Of the weights' norm. What that does to an answer depends on the inputs.


@rule(tolerance=0.05)
def low_rank(op: FullyConnected) -> Value | None:
    """x @ W -> (x @ U) @ V, by a truncated SVD, where that halves the work."""
    weights, network = constant_value(op.weights), op.network
    if weights is None or weights.dtype != "float32" or not np.isfinite(weights).all():
        return None
    u, s, v = np.linalg.svd(weights if op.transpose_weights else weights.T, full_matrices=False)
    tails = np.sqrt(np.cumsum(s[::-1] ** 2))  # The norm that dropping the smallest few loses.
    rank = max(int(np.sum(tails > DROPPED * tails[-1])), 1)
    if 2 * rank * sum(weights.shape) > weights.size:
        return None
    narrow = network.fully_connected(op.input, network.constant(v[:rank]))
    return network.fully_connected(narrow, network.constant(u[:, :rank] * s[:rank]), op.bias)


def main() -> None:
    random = np.random.default_rng(0)
    signal = random.normal(size=(256, 8)) @ random.normal(size=(8, 128))
    weights = (signal + 0.05 * random.normal(size=signal.shape)).astype(np.float32)
    network = lf.Network()
    x = network.input("x", lf.TensorType((4, 128)))
    network.output("y", network.fully_connected(x, network.constant(weights), name="dense"))

    factored = lf.optimize(network, plugins=low_rank, check=True)
    print("weights:", *(op.weights.shape for op in factored if isinstance(op, FullyConnected)))

    # These inputs lie along what the rule drops, so on them it is far off.
    dropped = np.linalg.svd(weights)[2][-4:]
    try:
        lf.optimize(network, plugins=low_rank, check=[dropped])
    except lf.CheckError as error:
        print(error)


if __name__ == "__main__":
    main()
