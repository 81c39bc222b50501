"""Layers with memory. They take their state as operands, and give the new state as results."""

import math
from collections.abc import Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from layerfold.dialect.op import Op, Operand, Value
from layerfold.dialect.requirements import require_at_least, unified_shapes
from layerfold.dialect.types import INT8, INT16, INT32, UINT8, Quantization, TensorType, require
from layerfold.support.signature import DType, Shape

GATES = ("input", "forget", "cell", "output")
NORM_EPSILON = 1e-8


class Gate(NamedTuple):
    """The operands that belong to one gate."""

    input: Value
    recurrent: Value
    bias: Value
    peephole: Value | None = None
    norm: Value | None = None


class Gated(Op):
    """An LSTM. A list of operands has one for each gate: input, forget, cell, output."""

    input: Operand
    output_state: Operand
    cell_state: Operand
    input_weights: tuple[Operand, ...]
    recurrent_weights: tuple[Operand, ...]
    biases: tuple[Operand, ...]

    @property
    def gates(self) -> tuple[str, ...]:
        """With three, the input gate is coupled to the forget gate (CIFG)."""
        return GATES[-len(self.input_weights) :]

    def gate(self, name: str) -> Gate:
        index = self.gates.index(name)
        return Gate(self.input_weights[index], self.recurrent_weights[index], self.biases[index])

    def check_gates(self, step: Shape) -> None:
        """`step` is the shape of the input at one time."""
        output, cell = self.output_state.type, self.cell_state.type
        message = f"a step of {step} needs states [B, O] and [B, U], not {output} and {cell}"
        require(len(step) == output.rank == cell.rank == 2, message)
        for size in *step, *output.shape, *cell.shape:
            require_at_least(size, 1, message)
        unified_shapes((step[0], step[0]), (output.shape[0], cell.shape[0]), message)
        count, units = len(self.input_weights), cell.shape[1]
        require(count in (3, 4), "it needs weights for 4 gates, or for 3 without the input gate")
        _require_all(self.input_weights, count, (units, step[1]), "input weights")
        _require_all(self.recurrent_weights, count, (units, output.shape[1]), "recurrent weights")
        _require_all(self.biases, count, (units,), "biases")


class CellActivation(StrEnum):
    NONE = auto()
    RELU = auto()
    RELU6 = auto()
    TANH = auto()
    SIGMOID = auto()


class LstmCell(Gated):
    """An LSTM with all its options, in floats or in TFLite's fixed-point arithmetic."""

    peephole_weights: tuple[Operand, ...] = ()
    norm_weights: tuple[Operand, ...] = ()
    projection_weights: Operand | None = None
    projection_bias: Operand | None = None
    activation: CellActivation = CellActivation.TANH
    cell_clip: float = 0.0
    projection_clip: float = 0.0
    gate_scales: tuple[float, ...] = ()
    hidden_scale: float = 0.0
    hidden_zero_point: int = 0

    @property
    def is_integer(self) -> bool:
        return not self.input.type.is_float

    def gate(self, name: str) -> Gate:
        peeping = (each for each in self.gates if each != "cell")
        peepholes = dict(zip(peeping, self.peephole_weights, strict=False))
        norms = dict(zip(self.gates, self.norm_weights, strict=False))
        return super().gate(name)._replace(peephole=peepholes.get(name), norm=norms.get(name))

    @property
    def hidden(self) -> Quantization:
        """Of the values before the projection. By default, it is the output state's."""
        if self.hidden_scale:
            return Quantization(self.hidden_scale, self.hidden_zero_point)
        return Quantization(self.output_state.type.scale, self.output_state.type.zero_point)

    @property
    def cell_exponent(self) -> int:
        return round(math.log2(self.cell_state.type.scale))

    def states(self, step: Shape) -> tuple[TensorType, TensorType]:
        self.check_gates(step)
        count, outputs, units = (
            len(self.gates),
            self.output_state.shape[1],
            self.cell_state.shape[1],
        )
        if self.peephole_weights:
            _require_all(self.peephole_weights, count - 1, (units,), "peephole weights")
        if self.norm_weights:
            _require_all(self.norm_weights, count, (units,), "norm weights")
        projection = [self.projection_weights] if self.projection_weights else []
        offsets = [self.projection_bias] if self.projection_bias else []
        if projection or offsets or outputs != units:
            _require_all(projection, 1, (outputs, units), "projection weights")
            _require_all(offsets, len(offsets), (outputs,), "projection bias")
        require(self.cell_clip >= 0 and self.projection_clip >= 0, "a clip cannot be negative")
        matrices = [*self.input_weights, *self.recurrent_weights, *projection]
        if self.is_integer:
            self._check_integers(matrices, [*self.biases, *offsets])
        else:
            plain = self.input, self.output_state, self.cell_state, *self.biases, *offsets
            self.computed((), *plain, *self.norm_weights)
            _require_real([*matrices, *self.peephole_weights], self.input.type.dtype)
        return self.output_state.type, self.cell_state.type

    def _check_integers(self, matrices: list[Value], biases: list[Value]) -> None:
        _require_codes([self.input, self.output_state], INT8, "input and output state")
        _require_codes(matrices, INT8, "weights", symmetric=True)
        vectors = [self.cell_state, *self.peephole_weights, *self.norm_weights]
        _require_codes(vectors, INT16, "cell state, peephole and norm weights", symmetric=True)
        _require_biases(biases)
        exponent = self.cell_exponent
        power = abs(math.log2(self.cell_state.type.scale) - exponent) < 1e-3
        require(power and -15 <= exponent <= -9, "the cell state's scale must be 2**-15 to 2**-9")
        require(self.activation == "tanh", "in integers, the activation must be tanh")
        if self.norm_weights:
            scales = self.gate_scales
            fits = len(scales) == len(self.gates) and all(0 < each < math.inf for each in scales)
            require(fits, "with norm weights, give each gate's sum a scale in gate_scales")
        TensorType((), INT8, self.hidden)


class LstmStep(LstmCell):
    """One step, for an input of `[B, I]`."""

    def infer(self) -> tuple[TensorType, TensorType]:
        return self.states(self.input.shape)


class Lstm(LstmStep, name="lstm"):
    """One step of an LSTM. It gives the new output state `[B, O]` and cell state `[B, U]`.

    A list of operands has one for each gate: input, forget, cell, output. Leaving out the first
    couples the gates (CIFG): `i = 1 - f`. The cell gate has no peephole. Each gate sums
    `input_weights[U, I] x + recurrent_weights[U, O] h + peephole * c`, is normalized and scaled if
    there are `norm_weights`, and gets its bias. Then `c = clip(f * c + i * activation(g))`, which
    the output gate's peephole reads, and `h = o * activation(c)`. `projection_weights[O, U]`, their
    bias and their clip may follow. A clip of 0 is none.

    With a float input, the matrices and peepholes may be symmetric int8. For an int8 input, see
    `q_lstm`.
    """


class QLstm(LstmStep, name="q_lstm"):
    """`lstm` in TFLite's fixed-point arithmetic, as NNAPI's QUANTIZED_LSTM.

    The input, the output state and the matrices are int8, the biases int32, and the rest int16.
    The cell state's scale is a power of two. With `norm_weights`, `gate_scales` has the scale of
    each gate's sum. `hidden_scale` and `hidden_zero_point` quantize `h` before its projection.
    """

    def infer(self) -> tuple[TensorType, TensorType]:
        require(self.is_integer, f"the input must be quantized int8, not {self.input.type}")
        return super().infer()


class UnidirectionalSequenceLstm(LstmCell, name="unidirectional_sequence_lstm"):
    """`lstm` for each step of `input[B, T, I]`, or of `[T, B, I]` if it is `time_major`.

    It gives the last output state, the last cell state, and the sequence of output states.
    """

    time_major: bool = False

    def infer(self) -> tuple[TensorType, TensorType, TensorType]:
        source = self.input.type
        require(source.rank == 3 and source.size, f"the input must be a sequence, not {source}")
        output, cell = self.states((source.shape[self.time_major], source.shape[2]))
        return output, cell, output.with_shape((*source.shape[:2], output.shape[1]))


class QuantizedLstm(Gated, name="quantized_lstm"):
    """One step of a plain LSTM with four gates, as NNAPI's QUANTIZED_16BIT_LSTM.

    The input and the output state are uint8 with scale 1/128 and zero point 128, and the cell
    state is int16 with scale 2**-11. The weights share one uint8 type, and the biases are int32.
    It gives the new output state and cell state.
    """

    def infer(self) -> tuple[TensorType, TensorType]:
        self.check_gates(self.input.shape)
        output, cell = self.output_state.type, self.cell_state.type
        require(self.gates == GATES and output.shape == cell.shape, "it needs 4 gates of O units")
        unit = TensorType((), UINT8, Quantization(1 / 128, 128))
        for type, wanted in (
            (self.input.type, unit),
            (output, unit),
            (cell, TensorType((), INT16, Quantization(2**-11))),
        ):
            require(type.moved(()) == wanted, f"{type} must be {wanted.with_shape(type.shape)}")
        matrices = [*self.input_weights, *self.recurrent_weights]
        _require_codes(matrices, UINT8, "weights")
        shared = len({each.type.quantization for each in matrices}) == 1
        require(shared, "the weights must share one scale and zero point")
        _require_biases(self.biases)
        return output, cell


class Svdf(Op, name="svdf"):
    """Filters of low rank over time. It gives the output `[B, F / rank]` and the new state.

    `state[B, F * M]` holds the last `M` products of `input[B, I]` and `feature_weights[F, I]`, the
    newest last. `time_weights[F, M]` weigh them, and each `rank` filters add up to one output.
    With a float input, the weights may be symmetric int8. With an int8 input, the feature weights
    are too, the time weights and the state are symmetric int16, and the bias is int32.
    """

    input: Operand
    state: Operand
    feature_weights: Operand
    time_weights: Operand
    bias: Operand | None = None
    rank: int = 1

    def infer(self) -> tuple[TensorType, TensorType]:
        source, time = self.input.type, self.time_weights.type
        fits = source.rank == time.rank == 2 and source.size and time.size
        require(fits, f"the input and the time weights must be matrices, not {source} and {time}")
        (batch, depth), filters, biases = source.shape, time.shape[0], self.operands[4:]
        require(self.rank > 0 and filters % self.rank == 0, "rank must divide the filters")
        _require_all([self.feature_weights], 1, (filters, depth), "feature weights")
        _require_all([self.state], 1, (batch, time.size), "state")
        _require_all(biases, len(biases), (filters // self.rank,), "bias")
        if source.is_float:
            self.computed((), self.input, self.state, *biases)
            _require_real([self.feature_weights, self.time_weights], source.dtype)
        else:
            _require_codes([self.input], INT8, "input")
            _require_codes([self.feature_weights], INT8, "feature weights", symmetric=True)
            _require_codes([self.state, self.time_weights], INT16, "state and time weights", True)
            _require_biases(biases)
        return self.computed((batch, filters // self.rank), self.input), self.state.type


def _require_all(values: Sequence[Value], count: int, shape: Shape, role: str) -> None:
    require(len(values) == count, f"it needs {count} {role}, but has {len(values)}")
    for value in values:
        require(value.shape == shape, f"the {role} must be {list(shape)}, not {value.type}")


def _require_codes(
    values: Sequence[Value], dtype: DType, role: str, symmetric: bool = False
) -> None:
    for type in (value.type for value in values):
        fits = type.dtype == dtype and type.quantization and type.axis is None
        fits = fits and not (symmetric and type.zero_point)
        kind = f"{'symmetric ' * symmetric}{dtype}, quantized per tensor"
        require(fits, f"the {role} must be {kind}, not {type}")


def _require_real(weights: Sequence[Value], dtype: DType) -> None:
    others = [each for each in weights if each.type.dtype != dtype]
    _require_codes(others, INT8, f"weights that are not {dtype}", symmetric=True)


def _require_biases(biases: Sequence[Value]) -> None:
    for type in (bias.type for bias in biases):
        require(type.is_integer and type.dtype == INT32, f"a bias must be plain int32, not {type}")
