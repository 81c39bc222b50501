"""The sequential half of a recurrent layer. The input's products are a `fully_connected`."""

from enum import StrEnum, auto
from typing import NamedTuple

from layerfold.dialect.op import Op, Operand
from layerfold.dialect.requirements import unified_shapes
from layerfold.dialect.types import INT32, TensorType, require
from layerfold.support.dimensions import is_open


class Cell(StrEnum):
    RNN = auto()
    GRU = auto()
    LSTM = auto()

    @property
    def gates(self) -> int:
        return {"rnn": 1, "gru": 3, "lstm": 4}[self]


class GateFunction(StrEnum):
    AFFINE = auto()
    ELU = auto()
    HARD_SIGMOID = auto()
    LEAKY_RELU = auto()
    RELU = auto()
    SCALED_TANH = auto()
    SIGMOID = auto()
    SOFTPLUS = auto()
    SOFTSIGN = auto()
    TANH = auto()
    THRESHOLDED_RELU = auto()


class Curve(NamedTuple):
    function: GateFunction
    alpha: float
    beta: float


class Recurrence(Op, name="recurrence"):
    """Runs a `cell` of `U` units and `G` gates along `input[T, B, G * U]`, as ONNX defines it.

    It gives each step's output `[T, B, U]` and the last `states[B, U]`: `h`, and an LSTM's `c`.
    A gate sums its part of the input and of `h @ weights[U, G * U]`, limited to `clip`.

    An `rnn` is `h = g(sum)`. A `gru` has the gates update, reset and new, and
    `h = (1 - f(update)) * g(new) + f(update) * h`. Its `f(reset)` multiplies `h` before the new
    gate's product or, with a `reset_bias[U]`, that product plus the bias. An `lstm` has the gates
    input, output, forget and new: `c = f(forget) * c + f(input) * g(new)`, limited to `cell_clip`,
    and `h = f(output) * k(c)`. The first three add `peepholes[3 * U]` times `c`. If it is
    `coupled`, `f(forget)` is `1 - f(input)`. A clip of 0 is none.

    `f`, `g` and `k` are the gate, cell and output functions, with `alphas` and `betas` in that
    order. Past its int32 `lengths[B]` an item's outputs are zero, as are the states of an empty
    one. With `rounds_state`, the product reads `h` rounded to 256 levels that span it and zero.
    """

    input: Operand
    weights: Operand
    states: tuple[Operand, ...]
    lengths: Operand | None = None
    reset_bias: Operand | None = None
    peepholes: Operand | None = None
    cell: Cell = Cell.LSTM
    backwards: bool = False
    gate_function: GateFunction = GateFunction.SIGMOID
    cell_function: GateFunction = GateFunction.TANH
    output_function: GateFunction = GateFunction.TANH
    alphas: tuple[float, ...] = (0.0, 0.0, 0.0)
    betas: tuple[float, ...] = (0.0, 0.0, 0.0)
    clip: float = 0.0
    cell_clip: float = 0.0
    coupled: bool = False
    rounds_state: bool = False

    @property
    def units(self) -> int:
        return self.weights.shape[0]

    @property
    def curves(self) -> list[Curve]:
        functions = self.gate_function, self.cell_function, self.output_function
        return list(map(Curve, functions, self.alphas, self.betas))

    def infer(self) -> tuple[TensorType, ...]:
        source, weights, is_lstm = self.input.type, self.weights.type, self.cell == Cell.LSTM
        require(
            source.rank == 3 and source.is_float, f"it needs floats [T, B, G * U], not {source}"
        )
        is_matrix = weights.rank == 2 and not is_open(weights.shape) and weights.size
        require(is_matrix, f"the weights must be a matrix of a fixed size, not {weights}")
        require(len(self.states) == 1 + is_lstm, f"its cell has {1 + is_lstm} state(s)")
        (steps, batch, _), units, columns = source.shape, self.units, self.cell.gates * self.units
        for role, x, shape in (
            ("input", self.input, (steps, batch, columns)),
            ("weights", self.weights, (units, columns)),
            *(("states", each, (batch, units)) for each in self.states),
            ("lengths", self.lengths, (batch,)),
            ("reset bias", self.reset_bias, (units,)),
            ("peepholes", self.peepholes, (3 * units,)),
        ):
            if x:
                wanted = TensorType(shape, INT32 if role == "lengths" else source.dtype)
                message = f"the {role} must be {wanted}, not {x.type}"
                require(x.type.with_shape(shape) == wanted, message)
                unified_shapes(x.shape, shape, message)
        require(self.cell == Cell.GRU or not self.reset_bias, "only a gru has a reset bias")
        as_lstm = self.peepholes or self.coupled or self.cell_clip or self.rounds_state
        require(
            is_lstm or not as_lstm, "peepholes, coupled, cell_clip and rounds_state need an lstm"
        )
        require(self.clip >= 0 and self.cell_clip >= 0, "a clip cannot be negative")
        require(len(self.alphas) == len(self.betas) == 3, "give three alphas and three betas")
        state = source.with_shape((batch, units))
        return source.with_shape((steps, batch, units)), *[state] * len(self.states)
