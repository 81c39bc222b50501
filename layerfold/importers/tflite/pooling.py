from layerfold.dialect import Pooling2d, Pooling3d, Value, require
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.elementwise import with_fused_activation
from layerfold.importers.tflite.flatbuffer import custom
from layerfold.importers.tflite.node import Node, converts
from layerfold.importers.tflite.window import explicit, sliding

_FUNCTIONS = {"AVERAGE_POOL_2D": "average", "L2_POOL_2D": "l2", "MAX_POOL_2D": "max"}
_FUNCTIONS_3D = {custom("AveragePool3D"): "average", custom("MaxPool3D"): "max"}


@converts(*_FUNCTIONS)
def pooling(node: Node) -> Value:
    x, size = node.number(0), (node.option("FilterHeight"), node.option("FilterWidth"))
    fields = sliding(node, x.shape, size) | {"quantization": x.type.quantization}
    pooled = node.move(Pooling2d, x, _FUNCTIONS[node.operator.name], size, **fields)
    return with_fused_activation(node, pooled)


@converts(*_FUNCTIONS_3D)
def pooling3d(node: Node) -> Value:
    x = node.number(0)
    options = node.custom_options(ksize=list, strides=list, padding=str, data_format="NDHWC")
    supports(options["data_format"] == "NDHWC", "with its channels first")
    supports(options["padding"] in ("SAME", "VALID"), f"with {options['padding']} padding")
    ends = [n for key in ("ksize", "strides") for n in (*options[key][:1], *options[key][-1:])]
    supports(all(n == 1 for n in ends), "with a window across batches or channels")
    size, stride = options["ksize"][1:-1], options["strides"][1:-1]
    require(all(isinstance(each, int) for each in (*size, *stride)), "its window must be integers")
    fields = explicit(x.shape, size, stride, (1, 1, 1), options["padding"] == "SAME")
    function = _FUNCTIONS_3D[node.operator.name]
    return node.move(Pooling3d, x, function, size, quantization=x.type.quantization, **fields)
