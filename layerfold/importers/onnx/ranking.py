from layerfold.dialect import TopK, Value
from layerfold.dialect.types import INT64
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.values import by_channel, cast, counting, reshaped


@converts("ArgMax", "ArgMin")
def arg_min_max(node: Node) -> Value:
    x, network = node.codes(0), node.network
    axis, from_end = node.axis(x), node.attribute("select_last_index")
    searched = network.reverse_v2(x, [axis]) if from_end else x
    found = network.arg_min_max(searched, node.operator[3:].lower(), axis, dtype=INT64)
    found = found.like(x.shape[axis] - 1) - found if from_end else found
    kept = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return reshaped(found, kept) if node.attribute("keepdims") else found


@converts("Hardmax")
def hardmax(node: Node) -> Value:
    x, network = node.input(0), node.network
    size = x.shape[axis := node.axis(x)]
    best = reshaped(network.arg_min_max(x, "max", axis), (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    places = by_channel(counting(network, size, best.type.dtype), x.rank, axis)
    return cast(network.comparison(best, places, "equal"), x.type.dtype)


@converts("TopK")
def top_k(node: Node) -> Results:
    x, (k,), network = node.input(0), node.sizes(1, "k"), node.network
    order = list(range(x.rank))
    order.append(order.pop(node.axis(x)))

    def flipped(y: Value) -> Value:
        """With the order of numbers reversed, if the least are wanted. No integer overflows."""
        if node.attribute("largest"):
            return y
        return network.elementwise_unary(y, "neg") if y.type.is_float else sum(y.type.limits) - y

    values, indices = network.build(TopK, flipped(network.transpose(x, order)), k).results
    return [network.permute(y, order) for y in (flipped(values), cast(indices, INT64))]
