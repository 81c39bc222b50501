"""Writing small TFLite models, and running any with LiteRT."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers


class Graph:
    """Tensors are indices. One that nothing computes is an input; the last result is the output."""

    def __init__(self, beside=None):
        self.model, self.graph = beside.model if beside else schema.ModelT(), schema.SubGraphT()
        if not beside:
            self.model.version, self.model.subgraphs, self.model.signatureDefs = 3, [], []
            self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.index = len(self.model.subgraphs)
        self.model.subgraphs.append(self.graph)
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []

    def tensor(self, shape, dtype="float32", scale=None, zero_point=0, axis=0, **fields):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", list(shape)
        tensor.type = getattr(schema.TensorType, str(dtype).upper())
        if scale is not None:
            tensor.quantization = quantization = schema.QuantizationParametersT()
            quantization.scale, quantization.quantizedDimension = np.ravel(scale).tolist(), axis
            quantization.zeroPoint = [zero_point] * np.size(scale)
        vars(tensor).update(fields)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *arguments, **fields):
        self.graph.inputs.append(self.tensor(*arguments, **fields))
        return self.graph.inputs[-1]

    def constant(self, array, *quantization, **fields):
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(array.tobytes(), np.uint8)
        self.model.buffers.append(buffer)
        index = len(self.model.buffers) - 1
        tensor = self.tensor(array.shape, array.dtype, *quantization, buffer=index)
        vars(self.graph.tensors[tensor]).update(fields)
        return tensor

    def integers(self, values):
        return self.constant(np.array(values, np.int32))

    def operator(self, name, inputs, output, /, options=None, **fields):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), name
        code.version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has no first version of it.
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = inputs, np.ravel(output).tolist()
        operator.intermediates = fields.pop("intermediates", None)
        if isinstance(options, dict | bytes):
            packed = flexbuffers.Dumps(options) if isinstance(options, dict) else options
            operator.customOptions = list(packed)
        elif options == "StableHLOComposite":
            operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
            operator.builtinOptions2 = schema.StableHLOCompositeOptionsT(**fields)
        elif options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            assert set(fields) <= set(vars(operator.builtinOptions))
            vars(operator.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = operator.outputs
        return output

    def sign(self, key, inputs, outputs):
        """Make this graph a signature, with these tensors by name."""
        sides = [[schema.TensorMapT(*pair) for pair in side.items()] for side in (inputs, outputs)]
        self.model.signatureDefs.append(schema.SignatureDefT(*sides, key, self.index))

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def litert(path, *calls, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
    """LiteRT after a call for each list of inputs. It keeps every intermediate tensor."""
    interpreter = Interpreter(
        str(path),
        experimental_op_resolver_type=OpResolverType[kernels],
        experimental_preserve_all_tensors=kernels != "AUTO",
    )
    interpreter.allocate_tensors()
    for inputs in calls:
        call(interpreter, inputs)
    return interpreter


def call(interpreter, inputs):
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return outputs(interpreter)


def outputs(interpreter):
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]
