"""The layers that can work with their tensors' axes in other orders."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import mul

import numpy as np

from layerfold.dialect import (
    BatchMatMul,
    FullyConnected,
    Network,
    Op,
    Quantization,
    Reshape,
    Transposable,
    Value,
    constant_value,
)
from layerfold.dialect.axes import Order, composed, significant
from layerfold.passes.layout.transposing import transposed
from layerfold.passes.matching import own_constant, sole
from layerfold.support.signature import Array, Shape

Choice = tuple[Order, ...]
"""An order for each port of a site, relative to the network as it is. More may follow those."""


class Site:
    """Some `layers`, which end in `op`. Its ports are its `operands`, then the results of `op`."""

    def __init__(self, op: Op) -> None:
        self.op, self.layers = op, [op]

    @property
    def operands(self) -> Sequence[Value]:
        return self.op.operands

    def unchanged(self) -> Choice:
        return tuple(tuple(range(x.rank)) for x in (*self.operands, *self.op.results))

    def propose(self, current: Choice, port: int, order: Order) -> Choice | None:
        """A choice like the current one, but with this order at one port; None if there is none."""
        raise NotImplementedError

    def build(self, choice: Choice) -> Sequence[Value]:
        """Layers that give each result of `op` in its chosen order."""
        raise NotImplementedError


class _Framed(Site):
    """A `Transposable` layer. A choice ends with the order of its frame."""

    op: Transposable

    def __init__(self, op: Transposable) -> None:
        super().__init__(op)
        self.axes = [*op.operand_axes, *[op.result_axes] * len(op.results)]
        self.ranks = [x.rank for x in (*op.operands, *op.results)]

    def unchanged(self) -> Choice:
        return (*super().unchanged(), tuple(range(self.op.frame)))

    def propose(self, current: Choice, port: int, order: Order) -> Choice | None:
        if (axes := self.axes[port]) is None:
            return None
        moved = iter(composed(axes, order))
        frame = tuple(next(moved) if axis in axes else axis for axis in current[-1])
        if frame != tuple(sorted(frame)) and self.op.reordered(frame) is None:
            return None
        orders = (
            tuple(range(rank)) if own is None else tuple(own.index(a) for a in frame if a in own)
            for own, rank in zip(self.axes, self.ranks, strict=True)
        )
        return (*orders, frame)

    def build(self, choice: Choice) -> Sequence[Value]:
        op, frame = self.op, choice[-1]
        operands = list(map(transposed, op.operands, choice))
        if op.broadcasts:
            operands = [_aligned(x, frame) for x in operands]
        quantization = op.results[0].type.permuted(choice[len(operands)]).quantization
        fields = op.reordered(frame) or {}
        return op.network.rebuild(op, operands, quantization=quantization, **fields).results


def _aligned(x: Value, frame: Order) -> Value:
    """An operand that lacked the first axes of the frame needs them where they have gone."""
    sizes, lacking = iter(x.shape), len(frame) - x.rank
    shape = [1 if axis < lacking else next(sizes) for axis in frame]
    fits = shape == [*[1] * lacking, *x.shape]
    return x if fits else x.network.reshape(x, shape)


class _Regrouping(Site):
    """A reshape. The axes that it splits or joins can move only together, as a group."""

    op: Reshape

    def __init__(self, op: Reshape) -> None:
        super().__init__(op)
        self.shapes = op.input.shape, op.shape
        first, second = ([*accumulate(shape, mul)] for shape in self.shapes)
        ends = set(first) & set(second)
        self.groups = [_grouped(shape, ends) for shape in self.shapes]

    def propose(self, current: Choice, port: int, order: Order) -> Choice | None:
        ours, theirs, shape = self.groups[port], self.groups[1 - port], self.shapes[1 - port]
        wanted = significant((self.op.input, self.op.result)[port].type, order)
        turns = sorted(range(len(ours)), key=lambda group: wanted.index(ours[group][0]))
        if wanted != tuple(axis for group in turns for axis in ours[group]):
            return None
        moved = (axis for group in turns for axis in theirs[group])
        other = tuple(axis if shape[axis] == 1 else next(moved) for axis in current[1 - port])
        return (other, order) if port else (order, other)

    def build(self, choice: Choice) -> Sequence[Value]:
        shape = composed(self.op.shape, choice[1])
        return [self.op.network.reshape(transposed(self.op.input, choice[0]), shape)]


def _grouped(shape: Shape, ends: set[int]) -> list[list[int]]:
    """The axes that are not of size 1, cut wherever the product so far is among `ends`."""
    groups: list[list[int]] = [[]]
    for axis, product in enumerate(accumulate(shape, mul)):
        if shape[axis] != 1:
            groups[-1].append(axis)
            if product in ends:
                groups.append([])
    return groups[:-1]


class _Product(Site):
    """A matrix product. Its flags absorb a swap of the last two axes; `(AB)' = B'A'`."""

    op: BatchMatMul

    def propose(self, current: Choice, port: int, order: Order) -> Choice | None:
        if max(order[:-2], default=-1) >= len(order) - 2:
            return None
        choice = [*current[:port], order, *current[port + 1 :]]
        if order[:-2] != current[port][:-2]:
            if len(set(map(len, current))) > 1:
                return None
            choice = [(*order[:-2], *each[-2:]) for each in choice]
        # On the right, a constant becomes the weights of a kernel.
        stays = _swaps(choice[2]) and constant_value(self.op.right) is not None
        return None if stays else tuple(choice)

    def build(self, choice: Choice) -> Sequence[Value]:
        op, turned = self.op, _swaps(choice[2])
        sides = [
            (transposed(x, order), flag ^ _swaps(order) ^ turned)
            for (x, flag, _), order in zip(op.sides, choice, strict=False)
        ]
        (left, first), (right, second) = reversed(sides) if turned else sides
        twin = op.network.rebuild(op, [left, right], transpose_left=first, transpose_right=second)
        return twin.results


def _swaps(order: Order) -> bool:
    return order[-2] > order[-1]


class _Dense(Site):
    """A fully connected layer, with any reshape before it and after it.

    Its constant weights absorb a new order of the axes that it flattens, or that it is split into.
    """

    def __init__(self, dense: FullyConnected, before: Reshape | None, after: Reshape | None):
        super().__init__(after or dense)
        self.dense, self.first = dense, before or dense
        self.layers = [op for op in (before, dense, after) if op]
        self.shapes = self.first.input.shape, self.op.result.shape
        self.sizes = dense.input.shape[-1], dense.result.shape[-1]

    @property
    def operands(self) -> Sequence[Value]:
        return [self.first.input]

    def propose(self, current: Choice, port: int, order: Order) -> Choice | None:
        start = _start_of(self.shapes[port], self.sizes[port])
        if start is None or order[:start] != tuple(range(start)):
            return None
        return (current[0], order) if port else (order, current[1])

    def _indices(self, port: int, order: Order) -> Array:
        """Which of the layer's inputs, or outputs, comes at each place in this order."""
        if order == tuple(sorted(order)):
            return np.arange(self.sizes[port])
        start = _start_of(self.shapes[port], self.sizes[port]) or 0
        places = np.arange(self.sizes[port]).reshape(*[1] * start, *self.shapes[port][start:])
        return places.transpose(order).ravel()

    def build(self, choice: Choice) -> Sequence[Value]:
        dense, network = self.dense, self.op.network
        reads, writes = (self._indices(port, order) for port, order in enumerate(choice))
        x = network.reshape(transposed(self.first.input, choice[0]), dense.input.shape)
        weights = _taken(
            dense.weights, *((writes, reads) if dense.transpose_weights else (reads, writes))
        )
        y = network.rebuild(
            dense, input=x, weights=weights, bias=dense.bias and _taken(dense.bias, writes)
        )
        return [network.reshape(y.result, composed(self.shapes[1], choice[1]))]


def _start_of(shape: Shape, size: int) -> int | None:
    """The first of the last axes that together have `size` elements."""
    return next((axis for axis in range(len(shape)) if math.prod(shape[axis:]) == size), None)


def _taken(constant: Value, *indices: Array) -> Value:
    """A constant with each axis shuffled, and its scales with it."""
    data, quantization = constant_value(constant), constant.type.quantization
    if data is None or not constant.producer or all((np.diff(i) > 0).all() for i in indices):
        return constant
    if quantization and (axis := quantization.axis) is not None:
        scales = np.take(quantization.scales, indices[axis])
        quantization = Quantization(scales, np.take(quantization.zero_points, indices[axis]), axis)
    shuffled, name = data[np.ix_(*indices)], constant.producer.name
    return constant.network.constant(shuffled, name=name, quantization=quantization)


def find_sites(network: Network, fixed: tuple[type[Op], ...]) -> list[Site]:
    """In the order of their last layers."""
    sites: dict[Op, Site] = {}
    taken: set[Op] = set()
    for op in network.ops:
        if isinstance(op, FullyConnected) and _has_own_weights(op):
            before, after = sole(op.input, Reshape), op.result.sole_user
            before = None if before in taken else before
            site = _Dense(op, before, after if isinstance(after, Reshape) else None)
            taken.update(site.layers)
            sites[site.op] = site
    for op in network.ops:
        if op in taken or isinstance(op, fixed) or not all(y.type.size for y in op.results):
            continue
        if isinstance(op, Transposable):
            sites[op] = _Framed(op)
        elif isinstance(op, Reshape) and op.input.type.size == op.result.type.size:
            sites[op] = _Regrouping(op)
        elif isinstance(op, BatchMatMul) and not (
            op.trailing or op.adjoint_left or op.adjoint_right or op.has_perms
        ):
            sites[op] = _Product(op)
    return [sites[op] for op in network.ops if op in sites]


def _has_own_weights(op: FullyConnected) -> bool:
    known_bias = not op.bias or constant_value(op.bias) is not None
    return known_bias and own_constant(op.weights) is not None and op.result.type.size != 0
