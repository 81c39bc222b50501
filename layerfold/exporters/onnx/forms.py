"""Rewriting a network into layers that ONNX has: channels first, and floats between QDQ pairs."""

import numpy as np

from layerfold.dialect import (
    Arithmetic,
    BatchMatMul,
    BlockwiseDequantize,
    Cast,
    Comparison,
    Conversion,
    DepthToSpace,
    Dequantize,
    Exponentiation,
    Group,
    LstmCell,
    MultiplyAccumulate,
    Network,
    Normalizing,
    Op,
    Permutation,
    Pooling,
    Prelu,
    Quantization,
    Reduction,
    Reshape,
    Resize,
    Rule,
    SpaceToDepth,
    Spatial,
    Standardizing,
    Svdf,
    Unary,
    Value,
    constant_value,
    rule,
)
from layerfold.dialect.axes import inverse
from layerfold.dialect.op import is_built_in
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.exporters.onnx import convolution, indexing, logic, movement, normalization
from layerfold.exporters.onnx.layers import write
from layerfold.exporters.onnx.matrix import rows_for_gemm
from layerfold.exporters.onnx.quantization import has_packed_form
from layerfold.passes import fold_constants, fold_reshapes, fold_transposes, layout
from layerfold.passes.cleanup import cse, dce
from layerfold.passes.decompose import (
    attention,
    blockwise,
    convolution as transposed_convolution,
    detection,
    forms,
    matrix,
    movement as moves,
    normalization as norms,
    sparing,
    spectral,
)
from layerfold.passes.decompose.forms import from_real, to_real
from layerfold.passes.decompose.guards import switches_as_conditionals
from layerfold.passes.manager import Manager, Pass, Repeat, RuleSet

_Computing = (
    *(Arithmetic, BatchMatMul, Comparison, Exponentiation, MultiplyAccumulate, Normalizing),
    *(Pooling, Prelu, Reduction, Resize, Standardizing, Unary),
)


def _has_operator(op: Op) -> bool:
    """Whether it is written as it is, but for its layout and its quantization."""
    match op:
        case BlockwiseDequantize():
            return has_packed_form(op)
        case MultiplyAccumulate():
            return convolution.has_operator(op)
        case SpaceToDepth() | DepthToSpace():
            return op.channels_first and op.input.type.dtype.name in ("float32", "int8", "uint8")
        case Normalizing() | Standardizing():
            return normalization.has_operator(op)
    return write.dispatch(type(op)) is not write.dispatch(object)


def _widens(op: Op) -> bool:
    """Folding it would store weights in more bits than they have."""
    if isinstance(op, Conversion):
        return op.result.type.is_float and op.result.type.bytes > op.input.type.bytes
    return isinstance(op, Dequantize | BlockwiseDequantize)


@rule
def group_as_its_layers(op: Group) -> list[Value]:
    """fused(x), pre_compiled(x) -> body(x)."""
    return op.network.inline(op.body, op.inputs)


@rule
def move_narrow_weights(op: Permutation | Reshape) -> Value | None:
    """move(widen(constant)) -> widen(move(constant)), which is then folded."""
    if not isinstance(wide := op.input.producer, Cast | Dequantize) or not op.input.sole_user:
        return None
    x = wide.input
    if constant_value(x) is None or x.type.axis is not None or op.result.type.quantization:
        return None
    moved = op.network.rebuild(op, [x], dtype=x.type.dtype, quantization=x.type.quantization)
    return op.network.rebuild(wide, moved.results).result


@rule
def channels_first(op: Spatial) -> Value | None:
    """f(x: NHWC) -> transpose(f(transpose(x): NCHW))."""
    if op.channels_first:
        return None
    network, order = op.network, (0, op.input.rank - 1, *range(1, op.input.rank - 1))
    pairs = zip(op.operands, op.operand_axes, strict=True)
    operands = [x if axes is None else network.transpose(x, order) for x, axes in pairs]
    twin = network.rebuild(op, operands, **op.reordered(order) or {})
    return network.transpose(twin.result, inverse(order))


@rule
def between_conversions(op: Op) -> list[Value] | None:
    """f(codes) -> quantize(f(dequantize(codes)))."""
    is_real = isinstance(op, _Computing) or (
        isinstance(op, LstmCell | Svdf) and op.input.type.is_float
    )
    if not is_real or not any(x.type.quantization for x in op.operands):
        return None
    if isinstance(op, MultiplyAccumulate) and op.gives_sums:
        return None
    operands = list(map(to_real, op.operands))
    if isinstance(op, MultiplyAccumulate) and op.bias and op.bias.type.is_integer:
        operands[2] = _real_bias(op, op.bias)
    twin = op.network.rebuild(op, operands, dtype=None, quantization=None)
    return [from_real(y, old.type) for y, old in zip(twin.results, op.results, strict=True)]


def _real_bias(op: MultiplyAccumulate, bias: Value) -> Value:
    """ONNX dequantizes no int64, and a scale must be a float32 with all its bits."""
    network, limits, known = op.network, np.finfo(FLOAT32), constant_value(bias)
    units = op.input.type.scale * op.weights.type.scales.ravel().astype(np.float64)
    fits = bias.type.dtype == INT32 or (known is not None and np.all(known.astype(INT32) == known))
    if not fits or units.min() < limits.tiny or units.max() > limits.max:
        numbers = network.cast(bias, dtype=FLOAT32)
        return numbers * numbers.like(np.minimum(units, limits.max))
    quantization = Quantization(units, 0, 0 if units.size > 1 else None)
    if known is None or not bias.producer:
        return to_real(network.cast(bias, quantization=quantization))
    codes = known.astype(INT32)
    return to_real(network.constant(codes, quantization=quantization, name=bias.producer.name))


def _rules(name: str, *rules: Rule) -> RuleSet:
    """What a user's op means is not known, whatever it derives from."""
    return RuleSet(name, [sparing(each, lambda op: not is_built_in(type(op))) for each in rules])


_CONSTANTS = [sparing(each, _widens) for each in fold_constants.RULES]
_COMPOSITES = (
    forms.image_channels_last,
    forms.fill_as_broadcast,
    forms.fake_quantization_as_quantize,
    blockwise.blockwise_product_as_fully_connected,
    blockwise.blockwise_dequantize_as_arithmetic,
    *(attention.RULES + detection.RULES + moves.RULES + spectral.RULES),
    *transposed_convolution.RULES,
)
_SPELL_OUT = _rules(
    "spell-out",
    *_CONSTANTS,
    forms.nothing_as_constant,
    forms.halves_through_float32,
    forms.scatter_into_numbers,
    *(sparing(each, _has_operator) for each in _COMPOSITES),
    # Which axes these normalize is known only once the layout is.
    *(
        sparing(each, lambda op: isinstance(op, Standardizing) or _has_operator(op))
        for each in norms.RULES
    ),
    sparing(matrix.perms_as_transposes, lambda op: not _is_unusual(op)),
    matrix.matrices_last,
    matrix.adjugates_first,
    rows_for_gemm,
    *(convolution.RULES + indexing.RULES + logic.RULES + movement.RULES),
)
_FOLD = _rules(
    "fold",
    *_CONSTANTS,
    move_narrow_weights,
    *fold_transposes.RULES,
    fold_reshapes.identity_reshape,
    fold_reshapes.compose_reshapes,
)
_STEPS = (
    Repeat([_rules("inline", group_as_its_layers), Pass("switches", switches_as_conditionals)]),
    dce,
    _SPELL_OUT,
    _rules("channels-first", channels_first),
    Repeat([_FOLD, cse, layout.propagation(Spatial)], limit=8, must_settle=False),
    _FOLD,
    _rules("qdq", *(sparing(each, _has_operator) for each in norms.RULES), between_conversions),
)


def _is_unusual(op: Op) -> bool:
    return isinstance(op, BatchMatMul) and bool(op.trailing or op.adjoint_left or op.adjoint_right)


def in_onnx_forms(network: Network) -> Network:
    Manager({}).run(_STEPS, copy := network.copy())
    return copy
