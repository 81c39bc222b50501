from layerfold.dialect import Value, require
from layerfold.dialect.types import INT32
from layerfold.importers.nnapi.node import Node, converts
from layerfold.importers.random import drawn_classes
from layerfold.importers.values import reshaped


@converts("RANDOM_MULTINOMIAL", "T i I > I", "F")
def multinomial(node: Node) -> Value:
    """The same seeds give the same samples in each execution, unless both are 0."""
    network, logits, seeds, count = (
        node.network,
        node.real(0),
        node.input(2),
        node.scalar(1, "count"),
    )
    fits = logits.rank == 2 and seeds.shape == (2,) and count > 0
    require(fits, "it needs a matrix of logits, a positive count, and two seeds")
    shape = logits.shape[0], count, 1
    uniform = reshaped(network.threefry(network.pad(seeds, [(0, 2)]), shape[0] * count), shape)
    if not node.evaluator.is_known(seeds) or not node.constant(2, "seeds").any():
        is_unseeded = network.reduce(
            network.comparison(seeds, seeds.like(0), "equal"), [0], False, "min"
        )
        uniform = network.select(is_unseeded, network.random(shape), uniform)
    return drawn_classes(logits, uniform, INT32)
