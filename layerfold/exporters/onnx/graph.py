"""An ONNX graph while it is built. Its tensors have no names yet, and some nodes may be dead."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper

from layerfold.dialect import TensorType, Value
from layerfold.dialect.types import BOOL, FLOAT32, HALVES, INT8, INT16, INT32, INT64, UINT8
from layerfold.support.dimensions import Atom, Dim, evaluated, is_at_least, is_open
from layerfold.support.signature import Array, DType, Shape, is_float

_TESTS = "Equal", "Greater", "GreaterOrEqual", "IsNaN", "Less", "LessOrEqual"
_NARROW = BOOL, INT8, UINT8, INT16
# The types that ONNX, or ONNX Runtime, lacks for an operator. They go by way of 32 bits.
_LACKING: dict[str, tuple[DType, ...]] = {
    **dict.fromkeys(["Greater", "GreaterOrEqual", "Less", "LessOrEqual"], (BOOL,)),
    **dict.fromkeys(["ArgMax", "ArgMin", "Clip", "Max", "Min", "Resize"], (BOOL, INT16)),
    **dict.fromkeys(["CumSum", "MatMul", "ReduceProd", "ReduceSum"], _NARROW),
    **dict.fromkeys(["ReduceMax", "ReduceMin"], (BOOL, INT16)),
    **dict.fromkeys(["Expand", "Tile"], HALVES),
    "Neg": (UINT8,),
    "Pad": (INT16, *HALVES),
    "Where": (BOOL, INT16, *HALVES),
}
# Constants of up to so many elements are shared with their equals.
_SHARED = 8


def _operator(operator: str) -> tuple[Callable[["Edge", Any], "Edge"], ...]:
    """An operator and its reflection."""
    return (
        lambda x, other: x.graph.node(operator, x, other),
        lambda x, other: x.graph.node(operator, other, x),
    )


@dataclass(eq=False)
class Edge:
    """A tensor, which is an initializer if it has `data`. Python's operators add nodes."""

    graph: "Graph"
    dtype: DType
    data: Array | None = None
    stem: str = ""
    """What the name of an initializer or of a subgraph's input starts with."""

    __add__, __radd__ = _operator("Add")
    __sub__, __rsub__ = _operator("Sub")
    __mul__, __rmul__ = _operator("Mul")
    __truediv__, __rtruediv__ = _operator("Div")
    __lt__, __gt__ = _operator("Less")[0], _operator("Greater")[0]
    __le__, __ge__ = _operator("LessOrEqual")[0], _operator("GreaterOrEqual")[0]
    equals = _operator("Equal")[0]
    __array_ufunc__ = None

    def __and__(self, other: "Edge | int") -> "Edge":
        return self.apply("And" if self.dtype == BOOL else "BitwiseAnd", other)

    def __or__(self, other: "Edge | int") -> "Edge":
        return self.apply("Or" if self.dtype == BOOL else "BitwiseOr", other)

    def __xor__(self, other: "Edge | int") -> "Edge":
        return self.apply("Xor" if self.dtype == BOOL else "BitwiseXor", other)

    def __rlshift__(self, number: int) -> "Edge":
        return self.like(number) << self

    def __lshift__(self, count: "Edge | int") -> "Edge":
        if self.dtype.kind == "u":
            return self.apply("BitShift", count, direction="LEFT")
        return self * self._power_of_two(count)

    def __rshift__(self, count: "Edge | int") -> "Edge":
        """ONNX shifts only unsigned integers. An int64 is divided; an Edge counts to 62 at most."""
        if self.dtype.kind == "u":
            return self.apply("BitShift", count, direction="RIGHT")
        if count == 63:
            return 0 - (self < 0).cast(INT64)
        divisor = self._power_of_two(count)
        return (self - self.apply("Mod", divisor)) / divisor

    def _power_of_two(self, count: "Edge | int") -> "Edge":
        if isinstance(count, int):
            return self.like(1 << count)
        return self.like(1 << np.arange(64)).apply("Gather", count)

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Edge":
        return self.graph.node(operator, self, *others, **attributes)

    def like(self, numbers: ArrayLike) -> "Edge":
        return self.graph.constant(np.asarray(numbers, self.dtype))

    def cast(self, dtype: DTypeLike) -> "Edge":
        if (dtype := np.dtype(dtype)) == self.dtype:
            return self
        return self.apply("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def where(self, chosen: "Edge | float", otherwise: "Edge | float") -> "Edge":
        return self.apply("Where", chosen, otherwise)

    def reshaped(self, shape: Shape) -> "Edge":
        if self.data is not None and not is_open(shape):
            return self.graph.constant(self.data.reshape(shape), self.stem)
        if sum(map(is_open, shape)) == 1 and 0 not in shape and -1 not in shape:
            shape = tuple(-1 if is_open(size) else size for size in shape)
        return self.apply("Reshape", shape, allowzero=1 if is_open(shape) or 0 in shape else None)

    def transposed(self, order: Sequence[int]) -> "Edge":
        return self if list(order) == sorted(order) else self.apply("Transpose", perm=list(order))


@dataclass(eq=False)
class Node:
    operator: str
    inputs: list[Edge | None]
    outputs: list[Edge]
    attributes: dict[str, Any]
    layer: str


@dataclass(eq=False)
class Body:
    """The main graph, or a branch or a loop's body."""

    known: ChainMap[object, Edge] = field(default_factory=ChainMap)
    """The sizes and small constants that it has, or can read from around it."""
    nodes: list[Node] = field(default_factory=list)
    constants: list[Edge] = field(default_factory=list)
    inputs: dict[Edge, TensorType] = field(default_factory=dict)
    outputs: dict[Edge, TensorType] = field(default_factory=dict)


class Graph:
    """New nodes go to the end of `body`, and belong to `layer`."""

    def __init__(self) -> None:
        self.body, self.layer = Body(), ""
        self.edges: dict[Value, Edge] = {}
        self.permuted: dict[tuple[Value, Shape], Edge] = {}
        self.missing: dict[str, list[str]] = {}
        """What cannot be written, and the layers that need each thing."""

    def input(self, type: TensorType, stem: str = "") -> Edge:
        self.body.inputs[edge := Edge(self, type.dtype, stem=stem or f"{self.layer}/input")] = type
        return edge

    def output(self, x: Edge, type: TensorType) -> Edge:
        """Each output is made by a node of its own graph, and has no other name."""
        if x in self.body.outputs or not any(x in node.outputs for node in self.body.nodes[::-1]):
            x = x.apply("Identity")
        self.body.outputs[x] = type
        return x

    @contextmanager
    def subgraph(self) -> Iterator[Body]:
        outer, self.body = self.body, Body(self.body.known.new_child())
        try:
            yield self.body
        finally:
            self.body = outer

    @contextmanager
    def naming(self, layer: str) -> Iterator[None]:
        previous, self.layer = self.layer, layer
        try:
            yield
        finally:
            self.layer = previous

    def constant(self, data: Array, stem: str = "") -> Edge:
        key = (
            (data.dtype, data.shape, data.tobytes()) if data.size <= _SHARED and not stem else None
        )
        if not (edge := self.body.known.get(key)):
            edge = Edge(self, data.dtype, data, stem or f"{self.layer}/constant")
            self.body.constants.append(edge)
            self.body.known.update({key: edge} if key else {})
        return edge

    def node(self, operator: str, *inputs: Any, dtype: DType | None = None, **fields: Any) -> Edge:
        """A number among `inputs` has the type of the last Edge. A list holds sizes."""
        edges = self._edges(inputs)
        first = int(operator == "Where")
        own = (edges[first] or Edge(self, FLOAT32)).dtype
        dtype = BOOL if operator in _TESTS else dtype
        if own not in _LACKING.get(operator, ()):
            return self.nodes(operator, edges, [dtype or own], **fields)[0]
        wide = FLOAT32 if is_float(own) else INT32
        edges[first:] = (x.cast(wide) if x and x.dtype == own else x for x in edges[first:])
        return self.nodes(operator, edges, [dtype or wide], **fields)[0].cast(dtype or own)

    def nodes(
        self, operator: str, inputs: Sequence[Any], dtypes: Sequence[DType], **attributes: Any
    ) -> list[Edge]:
        """The results of an operator that may have several. None leaves an attribute out."""
        edges, outputs = self._edges(inputs), [Edge(self, dtype) for dtype in dtypes]
        while edges and edges[-1] is None:
            edges.pop()
        given = {name: value for name, value in attributes.items() if value is not None}
        self.body.nodes.append(Node(operator, edges, outputs, given, self.layer))
        return outputs

    def _edges(self, inputs: Sequence[Any]) -> list[Edge | None]:
        def edge(x: Any) -> Edge | None:
            if x is None or isinstance(x, Edge):
                return x
            if isinstance(x, np.ndarray | np.generic):
                return self.constant(np.asarray(x))
            if isinstance(x, list | tuple):
                return self.sizes(x)
            last = [each for each in inputs if isinstance(each, Edge)][-1]
            return self.size(x).cast(last.dtype) if is_open(x) else last.like(x)

        return list(map(edge, inputs))

    def sizes(self, sizes: Sequence[int]) -> Edge:
        """A vector of int64."""
        if not is_open(sizes := tuple(sizes)):
            return self.constant(np.array(sizes, INT64))
        if sizes not in self.body.known:
            parts: list[Edge] = []
            with self.naming("shape"):
                for are_open, run in groupby(sizes, is_open):
                    own = list(run)
                    parts += map(self._open_size, own) if are_open else [self.sizes(own)]
                self.body.known[sizes] = self.joined(parts, 0)
        return self.body.known[sizes]

    def size(self, size: int) -> Edge:
        """A scalar of int64."""
        with self.naming("shape"):
            return self.sizes([size]).reshaped(())

    def measure(self, x: Edge, shape: Shape) -> None:
        """Let `x` give the named sizes that are among its axes."""
        for axis, size in enumerate(shape):
            if isinstance(size, Dim) and size.is_name and size.text not in self.body.known:
                with self.naming("shape"):
                    found = x.apply("Shape", dtype=INT64, start=axis, end=axis + 1)
                self.body.known[size.text] = found

    def _open_size(self, size: int) -> Edge:
        def atom(atom: Atom, operands: list[Edge]) -> Edge:
            if atom.kind != "name" and atom.text not in self.body.known:
                pairs = zip(operands, atom.operands, (0, 1), strict=False)
                first, *divisor = (
                    x if is_at_least(n, least) else x.apply("Max", least) for x, n, least in pairs
                )
                self.body.known[atom.text] = first / divisor[0] if divisor else first
            return self.body.known[atom.text]

        if not isinstance(size, Dim):
            return self.sizes([size])
        if size.text not in self.body.known:
            self.body.known[size.text] = evaluated(size, self._open_size, atom)
        return self.body.known[size.text]

    def joined(self, parts: Sequence[Edge], axis: int) -> Edge:
        return self.node("Concat", *parts, axis=axis) if parts[1:] else parts[0]

    def counting(self, count: int) -> Edge:
        """The int64 from 0."""
        return self.node("Range", np.int64(0), self.size(count), np.int64(1))
