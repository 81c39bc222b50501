"""ONNX's element types, and the data of its tensors, which may lie in other files."""

import math
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from layerfold.dialect.types import DTYPES, FLOAT32, INT8, UINT8
from layerfold.errors import FileError, blaming, quoted
from layerfold.importers.refusals import supports
from layerfold.numerics.codes import unpacked_codes
from layerfold.support.integers import ceil_div
from layerfold.support.limits import check_bytes
from layerfold.support.signature import Array, DType

_DTYPES: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in DTYPES}
NIBBLES: dict[int, DType] = {TensorProto.INT4: INT8, TensorProto.UINT4: UINT8}


def dtype_of(element: int, is_known: bool = False) -> DType:
    """A double that is known at compile time is rounded to float32."""
    if is_known and element == TensorProto.DOUBLE:
        return FLOAT32
    names = {number: name.lower() for name, number in TensorProto.DataType.items()}
    supports(element in _DTYPES, f"with {names.get(element, 'unknown')} tensors")
    return _DTYPES[element]


def array_of(tensor: TensorProto | SparseTensorProto, model: Path | None) -> Array:
    """`model` is the file that it came from, beside which its data may be."""
    if isinstance(tensor, SparseTensorProto):
        return _densified(tensor, model)
    return _read(tensor, model, dtype_of(tensor.data_type, is_known=True))


def nibbles_of(tensor: TensorProto, model: Path | None) -> Array:
    """A tensor of 4 bits, in bytes."""
    return _read(tensor, model, NIBBLES[tensor.data_type])


def _read(tensor: TensorProto, model: Path | None, dtype: DType) -> Array:
    with blaming(f"tensor {quoted(tensor.name)}"), np.errstate(over="ignore"):
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("its shape has a negative size")
            if tensor.data_location != TensorProto.EXTERNAL:
                return numpy_helper.to_array(tensor).astype(dtype, copy=False)
            return _external(tensor, model).astype(dtype, copy=False)
        except (TypeError, ValueError) as error:
            raise FileError(f"its data is damaged: {error}") from None


def _densified(tensor: SparseTensorProto, model: Path | None) -> Array:
    values, indices = array_of(tensor.values, model), array_of(tensor.indices, model)
    check_bytes(math.prod(tensor.dims) * values.itemsize)
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
        dense.reshape(-1)[flat] = values
    except (IndexError, MemoryError, TypeError, ValueError):
        raise FileError(f"the sparse tensor {quoted(tensor.values.name)} is damaged") from None
    return dense


def _external(tensor: TensorProto, model: Path | None) -> Array:
    fields = {each.key: each.value for each in tensor.external_data}
    location, offset = fields.get("location", ""), int(fields.get("offset", 0))
    if model is None:
        raise FileError(f"its data is in the file {quoted(location)}; load that into the model")
    # A model hub's cache links each file into one folder of blobs, so that is the model's too.
    path, folders = (model.parent / location).resolve(), (model.parent, model.resolve().parent)
    if Path(location).is_absolute() or not any(path.is_relative_to(f.resolve()) for f in folders):
        raise FileError(f"its external data, {quoted(location)}, is outside the model's folder")
    if not path.is_file():
        raise FileError(f"its external data, {quoted(location)}, is missing")
    dtype, count = helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
    size = ceil_div(count, 2) if tensor.data_type in NIBBLES else count * dtype.itemsize
    check_bytes(size)
    if int(fields.get("length", size)) != size:
        raise ValueError(f"its shape needs {size} bytes, not {fields['length']}")
    try:
        if not 0 <= offset <= path.stat().st_size - size:
            raise FileError(f"its external data, {quoted(location)}, is cut short")
        data = np.fromfile(path, UINT8, size, offset=offset)
        data = unpacked_codes(data, 4)[:count] if tensor.data_type in NIBBLES else data
        return data.view(dtype).reshape(tuple(tensor.dims))
    except OSError as error:
        raise FileError(f"cannot read {quoted(location)}: {error.strerror}") from None
