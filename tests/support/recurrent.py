"""Random recurrent layers."""

import layerfold as lf
from layerfold.dialect import CellActivation

Q = lf.Quantization


def lstm_fields(cases, steps=(), time_major=False, **options):
    """For a float or an int8 LSTM. Each option that is not given is on or off by chance."""
    names = "cifg", "peephole", "norm", "projection", "clip", "hybrid", "constant"
    on = {name: cases.pick(True, False) for name in names} | options
    batch, depth, units = cases.integer(1, 3), cases.pick(1, 7, 40), cases.pick(2, 8, 21)
    outputs, gates = cases.pick(3, 12) if on["projection"] else units, 4 - on["cifg"]

    def tensor(shape, dtype, scale, zero_point=0):
        if not cases.quantized and not (on["hybrid"] and dtype == "int8"):
            array, quantization = cases.data(shape) * cases.dtype.type(0.4), None
        elif dtype == "int32":
            array, quantization = cases.data(shape, dtype) * 20, None
        else:
            array, quantization = (
                cases.data(shape, dtype),
                Q(scale * cases.random.uniform(0.5, 1), zero_point),
            )
        return (
            cases.network.constant(array, quantization=quantization)
            if on["constant"]
            else cases.feed(array, quantization)
        )

    def codes(shape, dtype, quantization):
        return (
            cases.feed(cases.data(shape, dtype), quantization)
            if cases.quantized
            else cases.input(shape)
        )

    leading = (*steps, batch) if time_major else (batch, *steps)
    fields = {
        "input": codes((*leading, depth), "int8", Q(0.01, cases.integer(-50, 50))),
        "output_state": codes((batch, outputs), "int8", Q(0.008, cases.integer(-9, 9))),
        "cell_state": codes((batch, units), "int16", Q(2.0 ** cases.integer(-15, -9))),
        "input_weights": [tensor((units, depth), "int8", 0.01) for _ in range(gates)],
        "recurrent_weights": [tensor((units, outputs), "int8", 0.005) for _ in range(gates)],
        "biases": [tensor((units,), "int32", 1) for _ in range(gates)],
    }
    if on["peephole"]:
        fields["peephole_weights"] = [tensor((units,), "int16", 1e-5) for _ in range(gates - 1)]
    if on["norm"]:
        fields["norm_weights"] = [tensor((units,), "int16", 5e-5) for _ in range(gates)]
    if on["projection"]:
        fields["projection_weights"] = tensor((outputs, units), "int8", 0.005)
        fields["projection_bias"] = cases.pick(None, tensor((outputs,), "int32", 1))
    if on["clip"]:
        fields |= {"cell_clip": 0.9, "projection_clip": 0.4}
    if not cases.quantized:
        return fields | {"activation": cases.pick("tanh", *CellActivation)}
    if on["norm"]:
        fields["gate_scales"] = cases.random.uniform(2e-4, 9e-4, gates)
    return fields | ({"hidden_scale": 0.007, "hidden_zero_point": 5} if on["projection"] else {})


def quantized_lstm(cases):
    batch, depth, units = cases.shape(3, 9)

    def four(shape, dtype, quantization):
        return [
            cases.network.constant(cases.data(shape, dtype), quantization=quantization)
            for _ in range(4)
        ]

    x, h = (
        cases.feed(cases.data((batch, size), "uint8"), Q(1 / 128, 128)) for size in (depth, units)
    )
    c = cases.feed(cases.data((batch, units), "int16"), Q(2**-11))
    weights = [four((units, size), "uint8", Q(0.01, 120)) for size in (depth, units)]
    return cases.network.quantized_lstm(x, h, c, *weights, four(units, "int32", None))


def svdf(cases):
    batch, depth, units, rank, memory = cases.shape(5, 4)
    filters, x = units * rank, cases.input((batch, depth))
    shapes = (batch, filters * memory), (filters, depth), (filters, memory), (units,)
    if cases.quantized:
        kinds = ("int16", Q(1e-4)), ("int8", Q(0.004)), ("int16", Q(1e-5)), ("int32", None)
    else:
        kinds = (
            (None, None),
            cases.pick((None, None), ("int8", Q(0.01))),
            (None, None),
            (None, None),
        )
    operands = [
        cases.feed(cases.data(shape, dtype), quantization)
        for shape, (dtype, quantization) in zip(shapes, kinds, strict=True)
    ]
    return cases.network.svdf(
        x, *operands[: cases.pick(3, 4)], rank=rank, quantization=cases.quantization()
    )
