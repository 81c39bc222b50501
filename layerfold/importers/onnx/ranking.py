from layerfold.dialect import Span, TopK, Value
from layerfold.dialect.types import INT64
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.refusals import supports
from layerfold.importers.values import along, by_channel, cast, counting, reshaped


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


def _flipped(x: Value) -> Value:
    """With the order of numbers reversed. No integer overflows."""
    return x.network.elementwise_unary(x, "neg") if x.type.is_float else sum(x.type.limits) - x


@converts("TopK")
def top_k(node: Node) -> Results:
    x, (k,), network = node.input(0), node.sizes(1, "k"), node.network
    order = list(range(x.rank))
    order.append(order.pop(node.axis(x)))

    def flipped(y: Value) -> Value:
        return y if node.attribute("largest") else _flipped(y)

    values, indices = network.build(TopK, flipped(network.transpose(x, order)), k).results
    return [network.permute(y, order) for y in (flipped(values), cast(indices, INT64))]


@converts("Unique")
def unique(node: Node) -> Results:
    """The elements are sorted, and each that differs from the one before it begins a run."""
    x, network = node.input(0), node.network
    supports(node.attribute("axis") is None or x.rank == 1, "along an axis")
    x = reshaped(x, (size := x.type.size,))

    def ascending(y: Value) -> Value:
        """The indices that sort it. Equal elements keep their order."""
        return cast(network.build(TopK, _flipped(y), y.shape[0]).results[1], INT64)

    def at(y: Value, indices: Value) -> Value:
        return network.gather(y, indices, bounds="lenient")

    steps, ordered = counting(network, size), at(x, order := ascending(x))
    begins = network.logical_binary(
        network.comparison(ordered, at(ordered, steps - 1), "not_equal"),
        network.comparison(steps, steps.like(0), "equal"),
        "or",
    )
    starts = node.evaluator.sizes.true_places(begins)
    ends = along(network.concat([starts, node.literal([size])], 0), 0, Span(1, starts.shape[0]))
    firsts, counts = at(order, starts), ends - starts
    runs = at(network.cumulative_sum(cast(begins, INT64)) - 1, ascending(order))
    if not node.attribute("sorted"):
        arrival = ascending(firsts)
        firsts, counts, runs = (
            at(firsts, arrival),
            at(counts, arrival),
            at(ascending(arrival), runs),
        )
    return at(x, firsts), firsts, runs, counts
