"""Inputs for real models, and the cutting of a model into its layers."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

from tests.support.machine import corpus
from tests.support.networks import Cases
from tests.support.tflite import call, litert

OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def picture(name, shape):
    """Pixels for an NHWC, NCHW or NHW input."""
    planar = len(shape) == 4 and shape[3] > 3
    height, width, *channels = (*shape[2:], shape[1]) if planar else shape[1:]
    image = Image.open(corpus(name)).convert("RGB" if channels == [3] else "L")
    pixels = np.atleast_3d(image.resize((width, height), Image.Resampling.BILINEAR))
    return (pixels.transpose(2, 0, 1) if planar else pixels).reshape(shape).astype(np.int32)


def sample(type, seed=0):
    """A photograph for an input that takes one, and else noise."""
    if type.rank != 4 or 3 not in (type.shape[1], type.shape[3]) or type.shape[2] < 28:
        noise = Cases(seed).data(type.shape, type.dtype)
        return np.asarray(abs(noise)) if type.is_integer and type.dtype.itemsize > 2 else noise
    pixels = picture("inputs/grace_hopper.bmp", type.shape)
    return (pixels / 255 if type.is_float else pixels + type.limits[0]).astype(type.dtype)


class Layers:
    """A model in which each operator reads inputs and writes outputs of its own.

    For each of `calls` of the whole model, `feeds` and `results` have what LiteRT's kernels read
    and wrote. Constants, shapes and state are left as they are.
    """

    def __init__(self, source, calls, path):
        model = schema.ModelT.InitFromPackedBuf(source.read_bytes(), 0)
        graph, peer = model.subgraphs[0], litert(source)
        live, twins, self.operators = set(graph.inputs), {}, {}
        for operator in graph.operators:
            code = model.operatorCodes[operator.opcodeIndex]
            name = OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]
            read = [] if operator.inputs is None else list(operator.inputs)
            for index in live.intersection(read):
                twins.setdefault(index, len(graph.tensors) + len(twins))
            operator.inputs = [twins.get(index, index) for index in read]
            if name == "READ_VARIABLE" or (live.intersection(read) and name != "SHAPE"):
                written = [] if operator.outputs is None else list(operator.outputs)
                live.update(written)
                self.operators |= dict.fromkeys(written, name)
        self.feeds, self.results = [], []
        for inputs in calls:
            call(peer, inputs)
            self.feeds.append([_read(peer, index) for index in twins])
            self.results.append([_read(peer, index) for index in self.operators])
        for index in twins:
            shape = peer.get_tensor(index).shape
            type, quantization = graph.tensors[index].type, graph.tensors[index].quantization
            graph.tensors.append(schema.TensorT(shape, type, quantization=quantization))
        graph.inputs, graph.outputs, model.signatureDefs = [*twins.values()], [*self.operators], []
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())


def _read(peer, index):
    array = peer.get_tensor(index)
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
