"""Layout propagation: choosing the order of every tensor's axes, by the bytes that it moves.

`sites` says in which orders each layer can work, `search` chooses among them without touching the
network, and the choices are then built at once.
"""

from layerfold.dialect import Filtering, Network, Op, Permutation, Pooling, Spatial, Value, rule
from layerfold.dialect.axes import inverse
from layerfold.passes.cleanup import cse
from layerfold.passes.layout.search import choose
from layerfold.passes.layout.sites import find_sites
from layerfold.passes.layout.transposing import transposed
from layerfold.passes.manager import Pass


def with_channels_last(op: Spatial) -> Value | None:
    if not op.channels_first:
        return None
    order = op.channels_last(tuple(range(op.input.rank)))
    pairs = zip(op.operands, op.operand_axes, strict=True)
    operands = [x if axes is None else op.network.transpose(x, order) for x, axes in pairs]
    twin = op.network.rebuild(op, operands, **op.reordered(order) or {})
    return op.network.transpose(twin.result, inverse(order))


@rule
def channels_last(op: Filtering | Pooling) -> Value | None:
    """f(x: NCHW) -> transpose(f(transpose(x): NHWC)), as every target wants its windows."""
    return with_channels_last(op)


def propagation(*fixed: type[Op]) -> Pass:
    """The pass, for targets that want the layers of these kinds left in their layout."""

    def propagate_layout(network: Network) -> None:
        """Move transposes through other layers, wherever that moves fewer bytes."""
        if not any(isinstance(op, Permutation) for op in network.ops):
            return
        chosen = choose(network, find_sites(network, fixed))
        for site, choice in chosen.items():
            with network.before(site.op):
                results = zip(site.build(choice), choice[len(site.operands) :], strict=False)
                moved = (transposed(y, inverse(order)) for y, order in results)
                restored = list(map(network.respelled, moved, (y.shape for y in site.op.results)))
            network.replace(site.op, restored)
        if chosen:
            _share_transposes(network)

    return Pass("propagate-layout", propagate_layout)


def _share_transposes(network: Network) -> None:
    """Leave one for each order of each tensor, as the search counted them."""
    for op in network:
        if isinstance(op, Permutation) and isinstance(op.input.producer, Permutation):
            with network.before(op):
                direct = transposed(op.input, op.order)
            network.replace(op, direct)
    network.erase_dead()
    cse.function(network)
