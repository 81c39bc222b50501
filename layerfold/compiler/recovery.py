"""Storing a model's source without its weights, and recovering those from the packed ones.

Each large constant of the source is looked for among the matrices that the kernels have packed.
The passes may have reordered its axes, widened it, or folded a scale into it, so a match is only a
prediction. What that misses is kept as residuals, and every bit comes back. A constant that matches
nothing stays in the source.
"""

import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from iree.compiler import ir

from layerfold.compiler.matching import Match, Matcher
from layerfold.dialect import Network, storage
from layerfold.dialect.encoding import codec, decode_array, decode_type, encode_array
from layerfold.errors import FileError, printable
from layerfold.lowering.emit.weights import PackedWeights
from layerfold.runtime.model import Model
from layerfold.support.signature import Array

# A smaller constant takes less room than its record would.
_LEAST_BYTES = 2048
_RECORD = "nn.recovered"


def stored_source(
    model: Model, network: Network, packed: Sequence[Sequence[PackedWeights]]
) -> Model:
    """`model` with `network` as its source. `packed` says what each of its parameters holds."""
    matcher, records, residuals = Matcher(model.weights, packed), list[Any](), list[bytes]()
    stripped, size = network.copy(), 0
    for operation in _constants(stripped.module):
        array = decode_array(operation.attributes["value"])
        is_splat = 0 in array.strides and array.size > 1
        if array.nbytes < _LEAST_BYTES or is_splat or not (found := matcher.find(array)):
            continue
        match, residual = found
        span = [size, size := size + len(residual)]
        records.append(match.to_json() | {"residuals": span, "sha256": _digest(array)})
        residuals.append(residual)
        del operation.attributes["value"]
        with operation.context:
            operation.attributes[_RECORD] = codec(int).encode(len(records) - 1)
    recovery = json.dumps(records, separators=(",", ":")).encode() if records else b""
    return replace(
        model, source=stripped.bytecode(), recovery=recovery, residuals=b"".join(residuals)
    )


def source_network(model: Model, allow_expanded_dims: bool = False) -> Network:
    """The network that `model` was compiled from."""
    module, weights = storage.parse(model.source), model.weights
    try:
        records = json.loads(model.recovery or "[]")
        for operation in (each for each in _constants(module) if _RECORD in each.attributes):
            record = records[operation.attributes[_RECORD].value]
            type, (start, stop) = decode_type(operation.result.type), record["residuals"]
            match, residual = Match.from_json(record), model.residuals[start:stop]
            array = match.recover(weights[match.parameter], type.shape, type.dtype, residual)
            if _digest(array) != record["sha256"]:
                raise ValueError("a constant does not come back as it was")
            del operation.attributes[_RECORD]
            with module.context, ir.Location.unknown():
                operation.attributes["value"] = encode_array(array)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError, zlib.error) as error:
        raise FileError(f"its source is damaged: {printable(str(error))}") from None
    network = Network(module, allow_expanded_dims)
    network.verify()
    return network


def _constants(module: ir.Module) -> list[ir.Operation]:
    found = []

    def visit(operation: ir.Operation) -> ir.WalkResult:
        if operation.name == "nn.constant":
            found.append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def _digest(array: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data).hexdigest()
