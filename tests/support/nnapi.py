"""Small NNAPI models."""

import numpy as np

from layerfold import nnapi

X = np.float32([[1, -2], [3, 4]])
TOKEN = bytes(range(32))


def adder(bias=((10, 20),), dimensions=(2, 2), activation=1):
    """relu(x + bias). Its operands are x, the bias, the activation and the sum."""
    model = nnapi.Model()
    x = model.add_operand("TENSOR_FLOAT32", dimensions)
    b = model.add_operand("TENSOR_FLOAT32", (1, 2), value=bias)
    fused = model.add_operand("INT32", value=activation)
    y = model.add_operand("TENSOR_FLOAT32", dimensions)
    model.add_operation("ADD", [x, b, fused], [y])
    model.identify_inputs_and_outputs([x], [y])
    return model


def counter():
    """Counts from 0 by its second input, until that reaches its first."""

    def graph(build):
        model = nnapi.Model()
        inputs = [model.add_operand("TENSOR_FLOAT32", [1]) for _ in range(3)]
        model.identify_inputs_and_outputs(*build(model, *inputs))
        return model

    def layer(model, name, inputs, type="TENSOR_FLOAT32"):
        model.add_operation(name, inputs, [y := model.add_operand(type, [1])])
        return [y]

    def main(model, start, end, step):
        model.set_value(start, [0])
        graphs = [model.add_operand("SUBGRAPH", value=graph(each)) for each in (more, advance)]
        return [end, step], layer(model, "WHILE", [*graphs, start, end, step])

    def more(model, *values):
        return values, layer(model, "LESS", values[:2], "TENSOR_BOOL8")

    def advance(model, *values):
        return values, layer(model, "ADD", [*values[::2], model.add_operand("INT32", value=0)])

    return graph(main)
