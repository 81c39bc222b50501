from layerfold.dialect import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    LogSoftmax,
    Normalization,
    Quantization,
    Softmax,
    Value,
)
from layerfold.dialect.types import UINT8
from layerfold.importers.armnn.node import Node, converts
from layerfold.importers.values import reshaped

_PLAIN = {
    "InstanceNormalization": InstanceNormalization,
    "LogSoftmax": LogSoftmax,
    "Normalization": Normalization,
}


@converts(*_PLAIN)
def normalization(node: Node) -> Value:
    return node.compute(_PLAIN[node.layer.kind], node.x, **node.fields)


@converts("BatchNormalization")
def batch_normalization(node: Node) -> Value:
    statistics = map(node.constant, ("mean", "variance", "beta", "gamma"))
    return node.compute(BatchNormalization, node.x, *statistics, **node.fields)


@converts("L2Normalization")
def l2_normalization(node: Node) -> Value:
    """The layout is that of four axes, of which the first may be left out."""
    x = node.x
    image = reshaped(x, (1,) * (4 - x.rank) + x.shape) if node.fields["layout"] == "nchw" else x
    return reshaped(node.compute(L2Normalization, image, **node.fields), x.shape)


@converts("Softmax")
def softmax(node: Node) -> Value:
    """Arm NN's optimizer gives an unsigned result this quantization, whatever the file says."""
    if node.result().dtype != UINT8:
        return node.compute(Softmax, node.x, **node.fields)
    forced = Quantization(1 / 256)
    return node.network.softmax(node.x, **node.fields, dtype=UINT8, quantization=forced)
