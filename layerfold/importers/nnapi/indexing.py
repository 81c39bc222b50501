import operator

from layerfold.dialect import Value, require
from layerfold.importers.nnapi.node import Node, Results, converts
from layerfold.importers.values import plain


@converts("GATHER", "T i I > T", "FQI")
def gather(node: Node) -> Value:
    return node.network.gather(
        node.input(0), node.input(2), node.scalar(1, "axis"), bounds="strict"
    )


@converts("EMBEDDING_LOOKUP", "I T > T", "FQI")
def embedding_lookup(node: Node) -> Value:
    return node.network.gather(node.input(1), node.input(0), bounds="strict")


@converts("HASHTABLE_LOOKUP", "I I T > T U", "FQI")
def hashtable_lookup(node: Node) -> Results:
    """A binary search of the keys, which are sorted. A miss gives a row of the code 0."""
    network, (wanted, keys, rows) = node.network, node.inputs()
    fits = wanted.rank == keys.rank == 1 and rows.shape[:1] == keys.shape
    require(fits, "it needs a vector of lookups, and a row of values for each of a vector of keys")
    count = operator.index(keys.shape[0])

    def is_key(place: Value, operation: str) -> Value:
        return network.comparison(network.gather(keys, place, bounds="lenient"), wanted, operation)

    place, left = network.broadcast_to(wanted.like(0), wanted.shape), count
    while half := left // 2:
        later, left = place + half, left - half
        place = network.select(is_key(later, "less_equal"), later, place)
    is_hit = is_key(place, "equal")
    place = network.select(is_hit, place, place.like(count))
    found = network.gather(plain(rows), place, bounds="lenient")
    return [
        network.cast(y, result=node.output_type(index, y.shape))
        for index, y in enumerate((found, is_hit))
    ]
