"""The multipliers of the integer LSTMs and of SVDF, as TFLite derives them from the scales."""

from dataclasses import dataclass

import numpy as np

from layerfold.dialect import LstmCell, QuantizedLstm, Svdf, Value
from layerfold.numerics.fixed_point import Multiplier


def _scale(value: Value) -> np.float32:
    """TFLite combines scales in float32."""
    return np.float32(value.type.scale)


@dataclass(frozen=True)
class IntegerGate:
    """What takes each of a gate's terms to the scale of their sum, and that to 2**-12."""

    input: Multiplier
    recurrent: Multiplier
    peephole: Multiplier
    norm: Multiplier
    least_variance: int

    @classmethod
    def of(cls, op: LstmCell, name: str) -> "IntegerGate":
        gate = op.gate(name)
        scale = np.float32(op.gate_scales[op.gates.index(name)] if gate.norm else 2**-12)
        peephole, norm = (each.type.scale if each else 1 for each in (gate.peephole, gate.norm))
        with np.errstate(over="ignore"):
            return cls(
                Multiplier.of(_scale(gate.input) * _scale(op.input) / scale),
                Multiplier.of(_scale(gate.recurrent) * _scale(op.output_state) / scale),
                Multiplier.of(np.float32(2.0**op.cell_exponent * peephole) / scale),
                Multiplier.of(norm * 2**12),
                int(np.clip(np.float32(norm) * 10000, 1, 2**30)),
            )


@dataclass(frozen=True)
class IntegerCell:
    """The multipliers and the ranges of codes that follow the gates."""

    hidden: Multiplier
    projection: Multiplier
    cell_limits: tuple[int, int]
    output_limits: tuple[int, int]

    @classmethod
    def of(cls, op: LstmCell) -> "IntegerCell":
        def limits(clip: float, state: Value) -> tuple[int, int]:
            most = int(np.minimum(np.float32(clip) / _scale(state), state.type.limits[1]))
            return (-most, most) if most else state.type.limits

        hidden, weights = np.float32(op.hidden.scales[0]), op.projection_weights
        with np.errstate(over="ignore"):
            return cls(
                Multiplier.of(np.float32(2**-30) / hidden),
                Multiplier.of(_scale(weights) * hidden / _scale(op.output_state) if weights else 1),
                limits(op.cell_clip, op.cell_state),
                limits(op.projection_clip if weights else 0, op.output_state),
            )


def gate_multiplier(op: QuantizedLstm) -> Multiplier:
    """From a gate's sum to steps of 2**-12."""
    return Multiplier.of(4096 * op.input.type.scale * op.input_weights[0].type.scale)


def svdf_multipliers(op: Svdf) -> tuple[Multiplier, Multiplier]:
    """From the features' sums to steps of the state, and from the filters' to the output's."""
    with np.errstate(over="ignore"):
        return (
            Multiplier.of(_scale(op.input) * _scale(op.feature_weights) / _scale(op.state)),
            Multiplier.of(_scale(op.state) * _scale(op.time_weights) / _scale(op.results[0])),
        )
