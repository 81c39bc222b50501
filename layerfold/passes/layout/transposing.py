"""Looking through transposes, and building one only where it is needed."""

from layerfold.dialect import Permutation, Value, constant_value
from layerfold.dialect.axes import Order, composed


def source_of(x: Value) -> tuple[Value, Order]:
    """The value that `x` is a transpose of, which may be itself, and the order."""
    order = tuple(range(x.rank))
    while isinstance(op := x.producer, Permutation):
        x, order = op.input, composed(op.order, order)
    return x, order


def transposed(x: Value, order: Order) -> Value:
    """transpose(x), composed with those before it, and folded if it is of a constant."""
    if order == tuple(range(x.rank)):
        return x
    root, first = source_of(x)
    if (order := composed(first, order)) == tuple(range(x.rank)):
        return root
    if root.producer and (data := constant_value(root)) is not None:
        type = root.type.permuted(order)
        return x.network.constant(data.transpose(order), name=root.producer.name, result=type)
    return x.network.transpose(root, order)
