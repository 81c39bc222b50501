"""Showing every layer's result."""

from collections import Counter
from functools import partial

from layerfold.dialect import Constant, Debug, Network
from layerfold.passes.manager import graph_pass


@graph_pass
def insert_debug(network: Network) -> None:
    """Put a debug layer after each layer, with its name; `#2` and so on tell namesakes apart."""
    seen: Counter[str] = Counter()
    for op in network:
        for y in () if isinstance(op, Constant | Debug) else op.results:
            if y.is_used and not isinstance(y.sole_user, Debug):
                seen[op.name] += 1
                name = op.name if seen[op.name] == 1 else f"{op.name}#{seen[op.name]}"
                network.insert_after(y, partial(network.debug, name=name))
