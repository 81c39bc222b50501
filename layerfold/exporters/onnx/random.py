import numpy as np

from layerfold.dialect import Random, Threefry
from layerfold.dialect.types import FLOAT32
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.numerics.random import odd_numerators


@write.register
def random(op: Random, graph: Graph) -> Edge:
    """ONNX's seed is a float, whose bits are ours."""
    seed = float(np.uint32(op.seed % 2**32).view(FLOAT32)) if op.seed >= 0 else None
    like = graph.sizes(op.shape).apply("ConstantOfShape", dtype=FLOAT32)
    return like.apply(f"Random{op.distribution.title()}Like", seed=seed)


@write.register
def threefry(op: Threefry, graph: Graph, key: Edge) -> Edge:
    words = [key.cast(np.uint32).apply("Gather", [index]) for index in range(4)]
    return odd_numerators(words, graph.counting(op.count).cast(np.uint32)).cast(FLOAT32) * 2.0**-24
