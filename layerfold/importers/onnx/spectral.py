"""Fourier transforms, all by the one of real numbers. A last axis of 2 holds a complex number."""

import numpy as np

from layerfold.dialect import Span, TensorType, Value, require
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.onnx.tensors import dtype_of
from layerfold.importers.values import along, cast, counting, parts, reshaped
from layerfold.support.dimensions import least

_CONJUGATE = 1, -1


def _mirrored(half: Value, length: int) -> Value:
    """The whole spectrum of a real signal, from its first `length // 2 + 1` frequencies."""
    if length <= 2:
        return half
    count = (length - 1) // 2
    upper = along(half, half.rank - 2, Span(count, count, -1)) * _CONJUGATE
    return half.network.concat([half, upper], -2)


def _transformed(z: Value, length: int, is_onesided: bool) -> Value:
    """Along the last axis but one, which is cut or padded with zeros to `length`."""
    network, (*batch, size, components) = z.network, z.shape
    require(components in (1, 2), f"the last axis of {z.type} must be 1, or 2 if it is complex")

    def of_real(x: Value) -> Value:
        half = network.rfft2d(reshaped(x, (*batch, 1, size)), (1, length))
        half = reshaped(half, (*batch, *half.shape[-2:]))
        return half if is_onesided else _mirrored(half, length)

    real, *imaginary = map(of_real, parts(z, components, z.rank - 1))
    return real - network.reverse_v2(imaginary[0], [-1]) * _CONJUGATE if imaginary else real


def _inverted(z: Value, length: int, is_onesided: bool) -> Value:
    """The conjugate of the conjugate's transform, over `length`."""
    axis = z.rank - 2
    if is_onesided:
        z = along(z, axis, Span(0, least(z.shape[axis], length // 2 + 1)))
        padding = [*[(0, 0)] * axis, (0, length // 2 + 1 - z.shape[axis]), (0, 0)]
        z = _mirrored(z.network.pad(z, padding), length)
    y = _transformed(z * _CONJUGATE if z.shape[-1] == 2 else z, length, is_onesided=False)
    if is_onesided:
        return along(y, axis + 1, Span(0, 1)) / length
    return y * np.divide(_CONJUGATE, length)


@converts("DFT")
def fourier_transform(node: Node) -> Value:
    x, is_onesided = node.input(0), bool(node.attribute("onesided"))
    (axis,) = node.integers(2, "axis") if node.has(2) else [node.attribute("axis", -2)]
    require((axis := x.type.normalize(axis)) < x.rank - 1, "the last axis cannot be transformed")
    order, size, is_inverse = list(range(x.rank)), x.shape[axis], node.attribute("inverse")
    order.insert(-1, order.pop(axis))
    (length,) = node.integers(1, "length") or [2 * size - 2 if is_inverse and is_onesided else size]
    transform = _inverted if is_inverse else _transformed
    y = transform(node.network.transpose(x, order), int(length), is_onesided)
    return node.network.permute(y, order)


@converts("STFT")
def short_time_fourier_transform(node: Node) -> Value:
    x, (step,), window = node.input(0), node.integers(1, "frame step"), node.optional(2)
    x = reshaped(x, (*x.shape, 1)) if x.rank == 2 else x
    (length,) = node.integers(3, "frame length") or (window.shape if window else x.shape[1:2])
    require(step > 0 and int(length) > 0, "its frames need a step and a length of at least 1")
    count = (x.shape[1] - length) // step + 1
    starts = reshaped(counting(node.network, count, INT32) * step, (count, 1))
    places = starts + counting(node.network, length, INT32)
    frames = node.network.gather(x, places, 1, bounds="lenient")
    frames = frames * reshaped(window, (length, 1)) if window else frames
    return _transformed(frames, length, bool(node.attribute("onesided")))


@converts("MelWeightMatrix", typed=True)
def mel_weight_matrix(node: Node) -> Value:
    """A triangle for each band. As in ONNX, its corners lie on whole bins."""
    roles = "number of bands", "length", "sample rate", "lowest frequency", "highest frequency"
    bands, length, rate, *edges = (node.constant(*each).item() for each in enumerate(roles))
    rows, _ = TensorType((length // 2 + 1, bands)).shape
    low, high = 2595 * np.log10(1 + np.array(edges) / 700)
    mels = low + np.arange(bands + 2) * (high - low) / (bands + 2)
    corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(rows)[:, None]
    widths = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    weights = node.literal(np.maximum(1 - abs(bins - peak) / widths, 0), FLOAT32)
    return cast(weights, dtype_of(node.attribute("output_datatype"), is_known=True))
