"""Lowering a whole network, to a new module of the dialects that IREE accepts."""

from itertools import count

from iree.compiler import ir

from layerfold.dialect import Network, Op, Value
from layerfold.dialect.encoding import encode_type
from layerfold.dialect.types import TensorType
from layerfold.lowering.builder import attribute, create, inside
from layerfold.lowering.expressions import INDEX, element_type
from layerfold.lowering.kernels import Fusion, InstructionSet, Kernel, fuse, generate, has_kernel
from layerfold.lowering.portable import lower_op
from layerfold.lowering.tensors import Tensor, tensor_type


def lower(
    network: Network, isa: InstructionSet | None, threads: int = 1, bare: bool = False
) -> ir.Module:
    """A module with a function `main`, with kernels for `isa` wherever there is one.

    After its inputs, `main` takes a buffer to write each output into, unless it is `bare`.
    Tensors with no elements are left out of its signature.
    """
    context = ir.Context()
    context.enable_multithreading(False)
    inputs = [value for value in network.inputs.values() if value.type.size]
    outputs = [value for value in network.outputs.values() if value.type.size]
    with context, ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            main = _declare_main([x.type for x in inputs], [y.type for y in outputs], bare)
        with inside(main, *main.attributes["function_type"].value.inputs) as arguments:
            lowering = _Lowering(module, isa, threads)
            for value, argument in zip(inputs, arguments, strict=False):
                lowering.tensors[value] = Tensor(argument, value.shape, value.type.dtype)
            lowering.lower_layers(network)
            create("func.return", [lowering.tensor(value).mlir for value in outputs])
    return module


def _declare_main(inputs: list[TensorType], outputs: list[TensorType], bare: bool) -> ir.Operation:
    def stored(types: list[TensorType]) -> list[ir.Type]:
        return [tensor_type(type.shape, type.dtype) for type in types]

    def signed(types: list[TensorType]) -> list[dict[str, object]]:
        """Inside, integers have no sign; IREE's tools learn from this that one is uint8."""
        return [{"iree.abi.encoding": encode_type(TensorType(t.shape, t.dtype))} for t in types]

    buffers = range(0 if bare else len(outputs))
    arguments = stored(inputs) + [ir.Type.parse("!hal.buffer") for _ in buffers]
    storage = [{"iree.abi.output": ir.IntegerAttr.get(element_type(INDEX), i)} for i in buffers]
    return create(
        "func.func",
        regions=1,
        sym_name="main",
        function_type=ir.FunctionType.get(arguments, stored(outputs)),
        arg_attrs=attribute([*signed(inputs), *storage]),
        res_attrs=attribute(signed(outputs)),
    )


class _Lowering:
    def __init__(self, module: ir.Module, isa: InstructionSet | None, threads: int) -> None:
        self.module, self.isa, self.threads = module, isa, threads
        self.tensors: dict[Value, Tensor] = {}
        self.serials = count()

    def lower_layers(self, network: Network) -> None:
        fusions: dict[Op, Fusion] = {}
        for op in network.ops:
            if self.isa and has_kernel(op):
                fusion = fuse(op, taken=fusions)
                fusions.update(dict.fromkeys(fusion.ops, fusion))
        for op in network.ops:
            if op not in fusions:
                if op.operands:
                    self.tensor(op.result)
            # A kernel runs in the place of its last layer, by when its residual is ready.
            elif self.isa and op is fusions[op].ops[-1]:
                self.tensors[op.result] = self._call_kernel(fusions[op], self.isa)

    def tensor(self, value: Value) -> Tensor:
        """Lowered on first use, so that weights which a kernel packs are not emitted twice."""
        if value not in self.tensors:
            if (op := value.producer) is None or not value.type.size:
                return Tensor.empty(value.shape, value.type.dtype)
            with ir.Location.name(op.name):
                self.tensors[value] = lower_op(op, *map(self.tensor, op.operands))
        return self.tensors[value]

    def _call_kernel(self, fusion: Fusion, isa: InstructionSet) -> Tensor:
        op = fusion.ops[0]
        inputs = [self.tensor(value) for value in (op.operands[0], fusion.residual) if value]
        with ir.Location.name(op.name):
            kernel = Kernel(self.module, f"{op.mnemonic}_{next(self.serials)}", isa, self.threads)
            generate(op, fusion, kernel, inputs)
            return kernel.call()
