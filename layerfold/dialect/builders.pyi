# Written by `make docs`, from the ops' classes.
# ruff: noqa: E501

from collections.abc import Iterable, Sequence
from typing import Any, Literal, SupportsFloat, SupportsIndex, TypedDict, Unpack

import numpy as np
from numpy.typing import DTypeLike

from layerfold.dialect.network import Network
from layerfold.dialect.op import Value
from layerfold.dialect.tensor import Tensor
from layerfold.dialect.types import Quantization, TensorType

class _Shared(TypedDict, total=False):
    name: str | None
    dtype: DTypeLike | None
    quantization: Quantization | None
    result: TensorType | None

class Builders:
    def activation(
        self,
        input: Value,
        function: Literal[
            "abs",
            "clamp",
            "elu",
            "gelu",
            "gelu_tanh",
            "hard_swish",
            "leaky_relu",
            "linear",
            "relu",
            "sigmoid",
            "soft_relu",
            "sqrt",
            "square",
            "tanh",
        ]
        | str,
        min: SupportsFloat = ...,
        max: SupportsFloat = ...,
        alpha: SupportsFloat = 1.0,
        beta: SupportsFloat = 1.0,
        offset: SupportsFloat = 0.0,
        **shared: Unpack[_Shared],
    ) -> Value:
        """A function of one number."""
    def addition(self, left: Value, right: Value, **shared: Unpack[_Shared]) -> Value:
        """`elementwise_binary` with the operation `add`."""
    def append(self, input: Value, rows: Value, **shared: Unpack[_Shared]) -> Value:
        """`concat` along the first axis. If that updates a state, its memory grows in place."""
    def arg_min_max(
        self,
        input: Value,
        function: Literal["min", "max"] | str,
        axis: SupportsIndex = -1,
        **shared: Unpack[_Shared],
    ) -> Value:
        """The index of the least or the greatest element along `axis`, as int32 or `dtype="int64"`."""
    def assertion(self, input: Value, message: str, **shared: Unpack[_Shared]) -> Value:
        """Its input, which is one bool. A call in which that is false is an error with `message`."""
    def attention(
        self,
        query: Value,
        key: Value,
        value: Value,
        mask: Value | None = None,
        offset: Value | None = None,
        scale: SupportsFloat = 0.0,
        causal: bool = False,
        window: Iterable[SupportsIndex] = (-1, -1),
        softcap: SupportsFloat = 0.0,
        zeroed: Literal["empty", "nan", "none"] | str = "empty",
        query_perm: Iterable[SupportsIndex] = (0, 1, 2, 3),
        key_perm: Iterable[SupportsIndex] = (0, 1, 2, 3),
        value_perm: Iterable[SupportsIndex] = (0, 1, 2, 3),
        result_perm: Iterable[SupportsIndex] = (0, 1, 2, 3),
        **shared: Unpack[_Shared],
    ) -> Value:
        """`softmax(query @ transpose(key) * scale + mask) @ value`, for each head."""
    def batch_mat_mul(
        self,
        left: Value,
        right: Value,
        transpose_left: bool = False,
        transpose_right: bool = False,
        adjoint_left: bool = False,
        adjoint_right: bool = False,
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nchw",
        left_perm: Iterable[SupportsIndex] = (),
        right_perm: Iterable[SupportsIndex] = (),
        result_perm: Iterable[SupportsIndex] = (),
        **shared: Unpack[_Shared],
    ) -> Value:
        """The matrix product of the last two axes. The axes before them broadcast, as in numpy."""
    def batch_normalization(
        self,
        input: Value,
        mean: Value,
        variance: Value,
        beta: Value,
        gamma: Value,
        epsilon: SupportsFloat = 0.0001,
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """`gamma * (x - mean) / sqrt(variance + epsilon) + beta`, for each channel, at any rank."""
    def batch_to_space_nd(
        self,
        input: Value,
        block: Iterable[SupportsIndex],
        crops: Iterable[Iterable[SupportsIndex | str]] = ((0, 0), (0, 0)),
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """The inverse of `space_to_batch_nd`, which ends by cutting off `crops`."""
    def bitwise(
        self,
        left: Value,
        right: Value,
        operation: Literal["and", "or", "xor", "left_shift", "right_shift"] | str,
        **shared: Unpack[_Shared],
    ) -> Value:
        """Combines the bits of plain integers, which broadcast."""
    def blockwise_dequantize(
        self,
        codes: Value,
        scales: Value,
        zero_points: Value | None = None,
        bits: SupportsIndex = 4,
        block_size: SupportsIndex = 32,
        channels: SupportsIndex = 0,
        **shared: Unpack[_Shared],
    ) -> Value:
        """The float32 weights that packed `codes` stand for: `(code - zero_point) * scale`."""
    def blockwise_fully_connected(
        self,
        input: Value,
        codes: Value,
        scales: Value,
        zero_points: Value | None = None,
        bias: Value | None = None,
        bits: SupportsIndex = 4,
        block_size: SupportsIndex = 32,
        quantizes_input: bool = False,
        **shared: Unpack[_Shared],
    ) -> Value:
        """`fully_connected(input, blockwise_dequantize(codes, ...), bias)`, whose weights stay packed."""
    def broadcast_to(
        self, input: Value, shape: Iterable[SupportsIndex | str], **shared: Unpack[_Shared]
    ) -> Value:
        """The input, repeated to fill `shape` by numpy's rules."""
    def cache_update(
        self,
        cache: Value,
        rows: Value,
        start: Value,
        length: SupportsIndex | str,
        **shared: Unpack[_Shared],
    ) -> Value:
        """The positions of `cache` before `start`, then `rows`, then zeros up to `length` positions."""
    def cast(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """The stored numbers as `dtype`. It ignores scales, and `quantization` only labels its result."""
    def channel_shuffle(
        self,
        input: Value,
        groups: SupportsIndex,
        axis: SupportsIndex = -1,
        **shared: Unpack[_Shared],
    ) -> Value:
        """Deals `groups` equal parts of `axis` out in turn: `y[i * G + j] = x[j * (C / G) + i]`."""
    def comparison(
        self,
        left: Value,
        right: Value,
        operation: Literal["equal", "greater", "greater_equal", "less", "less_equal", "not_equal"]
        | str,
        **shared: Unpack[_Shared],
    ) -> Value:
        """Compares the real numbers in `left` and `right`, which broadcast. NaN is only `not_equal`."""
    def concat(
        self,
        inputs: Sequence[Value],
        axis: SupportsIndex = 0,
        origins: Iterable[Iterable[SupportsIndex]] = (),
        **shared: Unpack[_Shared],
    ) -> Value:
        """The inputs, joined along `axis`. They share one element type, quantization included."""
    def conditional(
        self,
        predicate: Value,
        inputs: Sequence[Value],
        then: Network,
        otherwise: Network,
        **shared: Unpack[_Shared],
    ) -> Any:
        """The outputs of `then` for the inputs if `predicate` holds, and else those of `otherwise`."""
    def constant(self, value: np.ndarray | np.generic | Tensor, **shared: Unpack[_Shared]) -> Value:
        """A tensor known at compile time. If the result is quantized, `value` holds its codes."""
    def convert_fp16_to_fp32(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """float16 as float32, exactly."""
    def convert_fp32_to_fp16(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """float32 as the nearest float16. What is too large for it becomes infinite."""
    def convolution2d(
        self,
        input: Value,
        weights: Value,
        bias: Value | None = None,
        stride: Iterable[SupportsIndex] = (1, 1),
        dilation: Iterable[SupportsIndex] = (1, 1),
        padding: Iterable[Iterable[SupportsIndex | str]] = ((0, 0), (0, 0)),
        groups: SupportsIndex = 1,
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """Weights are `[O, H, W, I / groups]`, or `[O, I / groups, H, W]` for NCHW."""
    def convolution3d(
        self,
        input: Value,
        weights: Value,
        bias: Value | None = None,
        stride: Iterable[SupportsIndex] = (1, 1, 1),
        dilation: Iterable[SupportsIndex] = (1, 1, 1),
        padding: Iterable[Iterable[SupportsIndex | str]] = ((0, 0), (0, 0), (0, 0)),
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "ndhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """Weights are `[D, H, W, I, O]` in either layout. The fields go depth, height, width."""
    def cumulative_sum(
        self,
        input: Value,
        axis: SupportsIndex = 0,
        exclusive: bool = False,
        reverse: bool = False,
        **shared: Unpack[_Shared],
    ) -> Value:
        """Each element plus all those before it along `axis` or, with `reverse`, after it."""
    def debug(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """Hands its input and this layer's name to the `debug` of a Session or of `evaluate`."""
    def define_size(
        self, input: Value, size: SupportsIndex | str, **shared: Unpack[_Shared]
    ) -> Value:
        """Gives the name `size` to the one integer in `input`, which is also its result."""
    def depth_to_space(
        self,
        input: Value,
        block: SupportsIndex,
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """The inverse of `space_to_depth`."""
    def depthwise_convolution2d(
        self,
        input: Value,
        weights: Value,
        bias: Value | None = None,
        stride: Iterable[SupportsIndex] = (1, 1),
        dilation: Iterable[SupportsIndex] = (1, 1),
        padding: Iterable[Iterable[SupportsIndex | str]] = ((0, 0), (0, 0)),
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """Weights are `[1, H, W, I * multiplier]` in either layout."""
    def dequantize(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """The numbers that codes or 16-bit floats stand for, in float32 unless `dtype` is given."""
    def detection_post_process(
        self,
        boxes: Value,
        scores: Value,
        anchors: Value,
        classes: SupportsIndex,
        max_detections: SupportsIndex,
        score_threshold: SupportsFloat,
        iou_threshold: SupportsFloat,
        scales: Iterable[SupportsFloat] = (1.0, 1.0, 1.0, 1.0),
        regular: bool = False,
        classes_per_detection: SupportsIndex = 1,
        detections_per_class: SupportsIndex = 1,
        **shared: Unpack[_Shared],
    ) -> tuple[Value, Value, Value, Value]:
        """Decodes `boxes[1, N, 4]` against `anchors[N, 4]`, and applies `non_max_suppression`."""
    def division(self, left: Value, right: Value, **shared: Unpack[_Shared]) -> Value:
        """`elementwise_binary` with the operation `div`."""
    def elementwise_binary(
        self,
        left: Value,
        right: Value,
        operation: Literal[
            "add",
            "sub",
            "mul",
            "div",
            "maximum",
            "minimum",
            "power",
            "squared_difference",
            "floor_div",
            "floor_mod",
        ]
        | str,
        **shared: Unpack[_Shared],
    ) -> Value:
        """`left` combined with `right`, which broadcast against each other as in numpy."""
    def elementwise_unary(
        self,
        input: Value,
        operation: Literal[
            "abs",
            "acos",
            "acosh",
            "asin",
            "asinh",
            "atan",
            "atanh",
            "ceil",
            "cos",
            "cosh",
            "erf",
            "exp",
            "expm1",
            "log",
            "log1p",
            "logical_not",
            "neg",
            "round",
            "rsqrt",
            "sign",
            "sin",
            "sinh",
            "sqrt",
        ]
        | str,
        **shared: Unpack[_Shared],
    ) -> Value:
        """A function of one number, with no parameters. `rsqrt` is `1 / sqrt(x)`."""
    def fake_quantization(
        self,
        input: Value,
        min: SupportsFloat = -6.0,
        max: SupportsFloat = 6.0,
        dequantize: bool = False,
        **shared: Unpack[_Shared],
    ) -> Value:
        """Floats rounded to the uint8 codes that span `min` to `max`, and given as floats."""
    def fill(
        self,
        shape: Iterable[SupportsIndex | str],
        value: SupportsFloat = 0.0,
        **shared: Unpack[_Shared],
    ) -> Value:
        """A tensor of `shape` that holds the real number `value`, as float32 or `dtype`."""
    def floor(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """The greatest whole number that is not above each element."""
    def fully_connected(
        self,
        input: Value,
        weights: Value,
        bias: Value | None = None,
        transpose_weights: bool = True,
        **shared: Unpack[_Shared],
    ) -> Value:
        """`input[..., K]` times the transpose of `weights[O, K]` gives `[..., O]`."""
    def fused(self, inputs: Sequence[Value], body: Network, **shared: Unpack[_Shared]) -> Any:
        """The layers of `body` as one, which rules do not take apart. `add_mul_add` builds Arm NN's."""
    def gather(
        self,
        input: Value,
        indices: Value,
        axis: SupportsIndex = 0,
        batch_dims: SupportsIndex = 0,
        bounds: Literal["from_end", "strict", "lenient"] | str = "from_end",
        **shared: Unpack[_Shared],
    ) -> Value:
        """numpy's `take(input, indices, axis)`. The first `batch_dims` axes of both go together."""
    def gather_nd(
        self,
        input: Value,
        indices: Value,
        bounds: Literal["from_end", "strict", "lenient"] | str = "from_end",
        **shared: Unpack[_Shared],
    ) -> Value:
        """The last axis of `indices` subscripts the first axes of `input`, each as in `gather`."""
    def instance_normalization(
        self,
        input: Value,
        gamma: SupportsFloat = 1.0,
        beta: SupportsFloat = 0.0,
        epsilon: SupportsFloat = 1e-12,
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """`batch_normalization` by the mean and the variance of each channel of each image."""
    def iota(self, count: SupportsIndex | str, **shared: Unpack[_Shared]) -> Value:
        """The first `count` whole numbers from 0, as int64 or `dtype="int32"`."""
    def l2_normalization(
        self,
        input: Value,
        epsilon: SupportsFloat = 1e-12,
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """`x / sqrt(max(sum(x^2), epsilon))`, with the sum over the channels, at any rank."""
    def layer_normalization(
        self,
        input: Value,
        axes: Iterable[SupportsIndex] = (-1,),
        epsilon: SupportsFloat = 1e-05,
        **shared: Unpack[_Shared],
    ) -> Value:
        """`(x - mean) / sqrt(variance + epsilon)`, with both statistics taken over `axes`."""
    def log_softmax(
        self,
        input: Value,
        axis: SupportsIndex = -1,
        beta: SupportsFloat = 1.0,
        **shared: Unpack[_Shared],
    ) -> Value:
        """The logarithm of `softmax`, computed so that it stays finite."""
    def logical_binary(
        self,
        left: Value,
        right: Value,
        operation: Literal["and", "or"] | str,
        **shared: Unpack[_Shared],
    ) -> Value:
        """Combines bools, which broadcast."""
    def lstm(
        self,
        input: Value,
        output_state: Value,
        cell_state: Value,
        input_weights: Sequence[Value],
        recurrent_weights: Sequence[Value],
        biases: Sequence[Value],
        peephole_weights: Sequence[Value] = (),
        norm_weights: Sequence[Value] = (),
        projection_weights: Value | None = None,
        projection_bias: Value | None = None,
        activation: Literal["none", "relu", "relu6", "tanh", "sigmoid"] | str = "tanh",
        cell_clip: SupportsFloat = 0.0,
        projection_clip: SupportsFloat = 0.0,
        gate_scales: Iterable[SupportsFloat] = (),
        hidden_scale: SupportsFloat = 0.0,
        hidden_zero_point: SupportsIndex = 0,
        **shared: Unpack[_Shared],
    ) -> tuple[Value, Value]:
        """One step of an LSTM. It gives the new output state `[B, O]` and cell state `[B, U]`."""
    def map(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """Marks where a device's memory is made visible to the host."""
    def maximum(self, left: Value, right: Value, **shared: Unpack[_Shared]) -> Value:
        """`elementwise_binary` with the operation `maximum`."""
    def mean(
        self,
        input: Value,
        axes: Iterable[SupportsIndex],
        keep_dims: bool = False,
        **shared: Unpack[_Shared],
    ) -> Value:
        """The mean over `axes`, which count from the end if negative. `keep_dims` leaves them as 1."""
    def mem_copy(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """Marks where a value is copied to another target's memory. Within one CPU it costs nothing."""
    def mem_import(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """Marks where another target takes a value over, and shares its memory."""
    def merge(self, first: Value, second: Value, **shared: Unpack[_Shared]) -> Value:
        """Whichever of its operands was computed. They come from opposite branches of one predicate."""
    def minimum(self, left: Value, right: Value, **shared: Unpack[_Shared]) -> Value:
        """`elementwise_binary` with the operation `minimum`."""
    def multiplication(self, left: Value, right: Value, **shared: Unpack[_Shared]) -> Value:
        """`elementwise_binary` with the operation `mul`."""
    def non_max_suppression(
        self,
        boxes: Value,
        scores: Value,
        limit: SupportsIndex | str,
        iou_threshold: SupportsFloat,
        score_threshold: SupportsFloat = ...,
        **shared: Unpack[_Shared],
    ) -> Value:
        """For each row of `scores[C, N]`, the int32 indices of up to `limit` of `boxes[N, 4]`."""
    def normalization(
        self,
        input: Value,
        size: SupportsIndex,
        alpha: SupportsFloat = 1.0,
        beta: SupportsFloat = 0.5,
        k: SupportsFloat = 1.0,
        neighbourhood: Literal["across", "within"] | str = "across",
        method: Literal["local_brightness", "local_contrast"] | str = "local_brightness",
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """Local response normalization: `x / (k + alpha * sum(x^2))^beta`."""
    def pad(
        self,
        input: Value,
        padding: Iterable[Iterable[SupportsIndex | str]],
        value: SupportsFloat = 0.0,
        mode: Literal["constant", "reflect", "symmetric"] | str = "constant",
        **shared: Unpack[_Shared],
    ) -> Value:
        """Adds `(before, after)` cells to each axis: the real number `value`, or a mirror image."""
    def permute(
        self, input: Value, mapping: Iterable[SupportsIndex], **shared: Unpack[_Shared]
    ) -> Value:
        """Input axis `i` becomes result axis `mapping[i]`: the inverse of a transpose's spelling."""
    def pooling2d(
        self,
        input: Value,
        function: Literal["max", "average", "l2"] | str,
        size: Iterable[SupportsIndex],
        stride: Iterable[SupportsIndex] = (1, 1),
        padding: Iterable[Iterable[SupportsIndex | str]] = ((0, 0), (0, 0)),
        count_padding: bool = False,
        ceil: bool = False,
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """The maximum, mean or root mean square of each window of an image."""
    def pooling3d(
        self,
        input: Value,
        function: Literal["max", "average", "l2"] | str,
        size: Iterable[SupportsIndex],
        stride: Iterable[SupportsIndex] = (1, 1, 1),
        padding: Iterable[Iterable[SupportsIndex | str]] = ((0, 0), (0, 0), (0, 0)),
        count_padding: bool = False,
        ceil: bool = False,
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "ndhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """As `pooling2d`. The fields go depth, height, width."""
    def pre_compiled(
        self,
        inputs: Sequence[Value],
        body: Network,
        module: np.ndarray | np.generic,
        function: str,
        architecture: str,
        iree_version: str,
        features: str = "",
        **shared: Unpack[_Shared],
    ) -> Any:
        """Calls `function` of the IREE `module` that was compiled from `body`; see `precompile`."""
    def prelu(self, input: Value, alpha: Value, **shared: Unpack[_Shared]) -> Value:
        """`input`, times `alpha` where it is negative. They broadcast against each other."""
    def q_lstm(
        self,
        input: Value,
        output_state: Value,
        cell_state: Value,
        input_weights: Sequence[Value],
        recurrent_weights: Sequence[Value],
        biases: Sequence[Value],
        peephole_weights: Sequence[Value] = (),
        norm_weights: Sequence[Value] = (),
        projection_weights: Value | None = None,
        projection_bias: Value | None = None,
        activation: Literal["none", "relu", "relu6", "tanh", "sigmoid"] | str = "tanh",
        cell_clip: SupportsFloat = 0.0,
        projection_clip: SupportsFloat = 0.0,
        gate_scales: Iterable[SupportsFloat] = (),
        hidden_scale: SupportsFloat = 0.0,
        hidden_zero_point: SupportsIndex = 0,
        **shared: Unpack[_Shared],
    ) -> tuple[Value, Value]:
        """`lstm` in TFLite's fixed-point arithmetic, as NNAPI's QUANTIZED_LSTM."""
    def quantize(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """The nearest codes of the result's type, for floats or for codes of another type."""
    def quantized_lstm(
        self,
        input: Value,
        output_state: Value,
        cell_state: Value,
        input_weights: Sequence[Value],
        recurrent_weights: Sequence[Value],
        biases: Sequence[Value],
        **shared: Unpack[_Shared],
    ) -> tuple[Value, Value]:
        """One step of a plain LSTM with four gates, as NNAPI's QUANTIZED_16BIT_LSTM."""
    def random(
        self,
        shape: Iterable[SupportsIndex | str],
        distribution: Literal["normal", "uniform"] | str = "uniform",
        seed: SupportsIndex = -1,
        **shared: Unpack[_Shared],
    ) -> Value:
        """New float32 numbers each time that it runs: `uniform` between 0 and 1, or standard `normal`."""
    def rank(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """The number of axes of the input, as int32 or `dtype="int64"`."""
    def recurrence(
        self,
        input: Value,
        weights: Value,
        states: Sequence[Value],
        lengths: Value | None = None,
        reset_bias: Value | None = None,
        peepholes: Value | None = None,
        cell: Literal["rnn", "gru", "lstm"] | str = "lstm",
        backwards: bool = False,
        gate_function: Literal[
            "affine",
            "elu",
            "hard_sigmoid",
            "leaky_relu",
            "relu",
            "scaled_tanh",
            "sigmoid",
            "softplus",
            "softsign",
            "tanh",
            "thresholded_relu",
        ]
        | str = "sigmoid",
        cell_function: Literal[
            "affine",
            "elu",
            "hard_sigmoid",
            "leaky_relu",
            "relu",
            "scaled_tanh",
            "sigmoid",
            "softplus",
            "softsign",
            "tanh",
            "thresholded_relu",
        ]
        | str = "tanh",
        output_function: Literal[
            "affine",
            "elu",
            "hard_sigmoid",
            "leaky_relu",
            "relu",
            "scaled_tanh",
            "sigmoid",
            "softplus",
            "softsign",
            "tanh",
            "thresholded_relu",
        ]
        | str = "tanh",
        alphas: Iterable[SupportsFloat] = (0.0, 0.0, 0.0),
        betas: Iterable[SupportsFloat] = (0.0, 0.0, 0.0),
        clip: SupportsFloat = 0.0,
        cell_clip: SupportsFloat = 0.0,
        coupled: bool = False,
        rounds_state: bool = False,
        **shared: Unpack[_Shared],
    ) -> Any:
        """Runs a `cell` of `U` units and `G` gates along `input[T, B, G * U]`, as ONNX defines it."""
    def reduce(
        self,
        input: Value,
        axes: Iterable[SupportsIndex],
        keep_dims: bool = False,
        operation: Literal["max", "mean", "min", "prod", "sum"] | str = "sum",
        **shared: Unpack[_Shared],
    ) -> Value:
        """As `mean`, with any `operation`. As in numpy, an empty list of axes reduces none."""
    def reshape(
        self, input: Value, shape: Iterable[SupportsIndex | str], **shared: Unpack[_Shared]
    ) -> Value:
        """The same elements, in the same order, with another shape."""
    def resize(
        self,
        input: Value,
        size: Iterable[SupportsIndex | str],
        method: Literal["bilinear", "nearest"] | str = "nearest",
        align_corners: bool = False,
        half_pixel_centers: bool = False,
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """An image, sampled at a new `size`: height, then width. The element type stays."""
    def reverse_v2(
        self, input: Value, axes: Iterable[SupportsIndex], **shared: Unpack[_Shared]
    ) -> Value:
        """The elements in the opposite order along each of `axes`."""
    def rfft2d(
        self, input: Value, size: Iterable[SupportsIndex], **shared: Unpack[_Shared]
    ) -> Value:
        """numpy's `rfft2` of the last two axes, cut or padded with zeros to `size`."""
    def rms_normalization(
        self,
        input: Value,
        axes: Iterable[SupportsIndex] = (-1,),
        epsilon: SupportsFloat = 1e-05,
        **shared: Unpack[_Shared],
    ) -> Value:
        """`x / sqrt(mean(x^2) + epsilon)`, with the mean taken over `axes`."""
    def roi_align(
        self,
        input: Value,
        boxes: Value,
        indices: Value,
        size: Iterable[SupportsIndex],
        samples: Iterable[SupportsIndex] = (0, 0),
        function: Literal["average", "max"] | str = "average",
        half_pixel: bool = False,
        **shared: Unpack[_Shared],
    ) -> Value:
        """`[N, *size, C]`: the average of a grid of bilinear samples in each cell of each box."""
    def roi_pool(
        self,
        input: Value,
        boxes: Value,
        indices: Value,
        size: Iterable[SupportsIndex],
        **shared: Unpack[_Shared],
    ) -> Value:
        """`[N, *size, C]`: the greatest pixel that each cell of each box touches, or else 0."""
    def rotary_embedding(
        self,
        input: Value,
        cos: Value,
        sin: Value,
        channels: SupportsIndex = 0,
        interleaved: bool = False,
        **shared: Unpack[_Shared],
    ) -> Value:
        """Turns pairs `(a, b)` of the last axis into `(a * cos - b * sin, b * cos + a * sin)`."""
    def same_shape(
        self, input: Value, shape: Iterable[SupportsIndex | str], **shared: Unpack[_Shared]
    ) -> Value:
        """Its input, with its sizes spelled as in `shape`. Each call checks that they are the same."""
    def scatter_nd(
        self,
        indices: Value,
        updates: Value,
        input: Value | None = None,
        function: Literal["update", "add", "sub", "maximum", "minimum", "mul"] | str = "update",
        shape: Iterable[SupportsIndex | str] = (),
        bounds: Literal["from_end", "strict", "lenient"] | str = "from_end",
        **shared: Unpack[_Shared],
    ) -> Value:
        """`input`, with `updates` applied in order at the places that `gather_nd` would read."""
    def select(
        self, condition: Value, chosen: Value, otherwise: Value, **shared: Unpack[_Shared]
    ) -> Value:
        """`chosen` where `condition` holds, and else `otherwise`. All three broadcast."""
    def shape(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """The size of each axis of the input, as int32 or `dtype="int64"`."""
    def sizes(
        self,
        values: Iterable[SupportsIndex | str],
        shape: Iterable[SupportsIndex],
        **shared: Unpack[_Shared],
    ) -> Value:
        """An int64 tensor of `shape` that holds `values`, which may be open sizes."""
    def slice(
        self,
        input: Value,
        begin: Iterable[SupportsIndex | str],
        size: Iterable[SupportsIndex | str],
        stride: Iterable[SupportsIndex] = (),
        **shared: Unpack[_Shared],
    ) -> Value:
        """The box of `size` whose first corner is `begin`. With `stride`, it takes those steps."""
    def soft_suppression(
        self,
        boxes: Value,
        scores: Value,
        images: Value,
        decay: Literal["hard", "linear", "gaussian"] | str = "gaussian",
        limit: SupportsIndex = -1,
        iou_threshold: SupportsFloat = 0.5,
        sigma: SupportsFloat = 0.5,
        score_threshold: SupportsFloat = 0.001,
        **shared: Unpack[_Shared],
    ) -> tuple[Value, Value]:
        """Soft-NMS of `boxes[N, C, 4]` and `scores[N, C]`: a box and a score for each row and class."""
    def softmax(
        self,
        input: Value,
        axis: SupportsIndex = -1,
        beta: SupportsFloat = 1.0,
        **shared: Unpack[_Shared],
    ) -> Value:
        """`e^(beta * x)`, divided by its sum along `axis`."""
    def space_to_batch_nd(
        self,
        input: Value,
        block: Iterable[SupportsIndex],
        padding: Iterable[Iterable[SupportsIndex | str]] = ((0, 0), (0, 0)),
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """Pads with 0. Pixel `(y, x)` of each block goes to image `(y * block[1] + x) * N + n`."""
    def space_to_depth(
        self,
        input: Value,
        block: SupportsIndex,
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """Pixel `(y, x)` of each square block goes to the channels from `(y * block + x) * C` on."""
    def splitter(
        self,
        input: Value,
        origins: Iterable[Iterable[SupportsIndex | str]],
        sizes: Iterable[Iterable[SupportsIndex | str]],
        **shared: Unpack[_Shared],
    ) -> Any:
        """A result for each of several boxes, which have these `origins` and `sizes`."""
    def stack(
        self, inputs: Sequence[Value], axis: SupportsIndex, **shared: Unpack[_Shared]
    ) -> Value:
        """Inputs of one type, side by side along a new `axis`."""
    def stand_in(
        self,
        inputs: Sequence[Value],
        operator: str,
        types: Iterable[TensorType],
        **shared: Unpack[_Shared],
    ) -> Any:
        """Keeps the place of an unknown `operator`, whose results have these `types`."""
    def strided_slice(
        self,
        input: Value,
        begin: Iterable[SupportsIndex],
        end: Iterable[SupportsIndex],
        stride: Iterable[SupportsIndex],
        begin_mask: SupportsIndex = 0,
        end_mask: SupportsIndex = 0,
        shrink_axis_mask: SupportsIndex = 0,
        ellipsis_mask: SupportsIndex = 0,
        new_axis_mask: SupportsIndex = 0,
        **shared: Unpack[_Shared],
    ) -> Value:
        """numpy's `input[begin[0]:end[0]:stride[0], ...]`. Bit `i` of a mask changes entry `i`."""
    def subtraction(self, left: Value, right: Value, **shared: Unpack[_Shared]) -> Value:
        """`elementwise_binary` with the operation `sub`."""
    def svdf(
        self,
        input: Value,
        state: Value,
        feature_weights: Value,
        time_weights: Value,
        bias: Value | None = None,
        rank: SupportsIndex = 1,
        **shared: Unpack[_Shared],
    ) -> tuple[Value, Value]:
        """Filters of low rank over time. It gives the output `[B, F / rank]` and the new state."""
    def switch(
        self, input: Value, predicate: Value, **shared: Unpack[_Shared]
    ) -> tuple[Value, Value]:
        """Sends `input` to its first result if `predicate` is false, and else to its second."""
    def threefry(self, key: Value, count: SupportsIndex | str, **shared: Unpack[_Shared]) -> Value:
        """`count` float32 numbers, uniform between 0 and 1, that follow from the four int32 of `key`."""
    def tile(
        self, input: Value, multiples: Iterable[SupportsIndex | str], **shared: Unpack[_Shared]
    ) -> Value:
        """The input, repeated `multiples[i]` times along each axis `i`."""
    def top_k(
        self, input: Value, k: SupportsIndex | str, **shared: Unpack[_Shared]
    ) -> tuple[Value, Value]:
        """The `k` greatest elements along the last axis, in falling order, and their int32 indices."""
    def transpose(
        self, input: Value, perm: Iterable[SupportsIndex], **shared: Unpack[_Shared]
    ) -> Value:
        """Result axis `i` is input axis `perm[i]`, as in numpy."""
    def transpose_convolution2d(
        self,
        input: Value,
        weights: Value,
        bias: Value | None = None,
        stride: Iterable[SupportsIndex] = (1, 1),
        padding: Iterable[Iterable[SupportsIndex]] = ((0, 0), (0, 0)),
        output_size: Iterable[SupportsIndex | str] = (),
        layout: Literal["nhwc", "nchw", "ndhwc", "ncdhw"] | str = "nhwc",
        **shared: Unpack[_Shared],
    ) -> Value:
        """Each input pixel adds a window of weights to the result, `stride` after its neighbour's."""
    def true_places(self, input: Value, **shared: Unpack[_Shared]) -> tuple[Value, Value]:
        """The int64 indices of the true elements of a vector, followed by zeros; and their count."""
    def unidirectional_sequence_lstm(
        self,
        input: Value,
        output_state: Value,
        cell_state: Value,
        input_weights: Sequence[Value],
        recurrent_weights: Sequence[Value],
        biases: Sequence[Value],
        peephole_weights: Sequence[Value] = (),
        norm_weights: Sequence[Value] = (),
        projection_weights: Value | None = None,
        projection_bias: Value | None = None,
        activation: Literal["none", "relu", "relu6", "tanh", "sigmoid"] | str = "tanh",
        cell_clip: SupportsFloat = 0.0,
        projection_clip: SupportsFloat = 0.0,
        gate_scales: Iterable[SupportsFloat] = (),
        hidden_scale: SupportsFloat = 0.0,
        hidden_zero_point: SupportsIndex = 0,
        time_major: bool = False,
        **shared: Unpack[_Shared],
    ) -> tuple[Value, Value, Value]:
        """`lstm` for each step of `input[B, T, I]`, or of `[T, B, I]` if it is `time_major`."""
    def unmap(self, input: Value, **shared: Unpack[_Shared]) -> Value:
        """Marks where the host gives mapped memory back to its device."""
    def while_loop(
        self,
        inputs: Sequence[Value],
        condition: Network,
        body: Network,
        limit: SupportsIndex = 100000,
        **shared: Unpack[_Shared],
    ) -> Any:
        """While `condition` of the values is true, they become the outputs of `body`."""
