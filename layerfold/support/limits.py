"""How large a model may be. Each limit is far above real ones, and is checked before the work."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from layerfold.errors import FileError, NetworkError
from layerfold.support.settings import setting

# numpy broadcasts no more axes than this.
MOST_AXES = 32
MOST_ELEMENTS = 2**31 - 1
MOST_LAYERS = 250_000
DEEPEST = 16

Graph = TypeVar("Graph", bound=Hashable)


def check_bytes(size: int) -> None:
    if size >> 20 >= (limit := setting("LAYERFOLD_FILE_MEGABYTES")):
        raise FileError(
            f"it holds {size >> 20:,} MB, and the limit is {limit:,}; "
            "LAYERFOLD_FILE_MEGABYTES sets that"
        )


def check_layers(count: int) -> None:
    if count > MOST_LAYERS:
        raise NetworkError(f"it has more than {MOST_LAYERS:,} layers, which is the limit")


def check_graphs(
    roots: Iterable[Graph], contents: Callable[[Graph], tuple[int, Iterable[Graph]]]
) -> None:
    """`contents` gives the number of a graph's own layers, and each graph that they call.

    A graph is imported anew for each call, so a small file could otherwise take for ever.
    """
    known: dict[tuple[Graph, int], int] = {}

    def layers(graph: Graph, depth: int) -> int:
        if depth > DEEPEST:
            raise NetworkError(f"its graphs call themselves, or are nested over {DEEPEST} deep")
        if (graph, depth) not in known:
            own, called = contents(graph)
            known[graph, depth] = own + sum(layers(each, depth + 1) for each in called)
            check_layers(known[graph, depth])
        return known[graph, depth]

    for root in roots:
        layers(root, 0)
