"""Choosing an order at each site, so that transposes move the fewest bytes.

A tensor costs its bytes once for each order that it is read in, other than the one it is made in.
Each move floods outwards from some transposes, proposing to each site the orders that would make
its neighbours' free, and a minimum cut then picks the best subset of those proposals. So a
transpose crosses a residual block, where each step alone would cost more. Only a strict gain is
taken, which ends the search and leaves nothing for a second run.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from layerfold.dialect import Network, Permutation, TensorType, Value, constant_value
from layerfold.dialect.axes import Order, composed, inverse, significant
from layerfold.passes.layout.min_cut import OFF, ON, Energy
from layerfold.passes.layout.sites import Choice, Site
from layerfold.passes.layout.transposing import source_of
from layerfold.support.dimensions import typical

# Moving only axes of size 1 is a reshape. It costs 1, to break ties, and a byte costs this.
_BYTE = 1 << 32
# This keeps a run linear in the layers. The pass is repeated while it gains.
_MOST_MOVES = 48

Choices = dict[Site, Choice]
_State = tuple[int, Order, Order]
"""A variable, and the order at one end of a tensor when that is off and on."""


class _End(NamedTuple):
    """A port that makes or reads a tensor, through a transpose `base`; with no site, fixed."""

    site: Site | None
    port: int
    base: Order

    def order(self, choices: Choices) -> Order:
        return composed(self.base, choices[self.site][self.port]) if self.site else self.base


@dataclass(eq=False)
class _Tensor:
    type: TensorType
    maker: _End
    readers: list[_End] = field(default_factory=list)


def choose(network: Network, sites: list[Site]) -> Choices:
    """The sites that should change, in order, and how."""
    search = _Search(network, sites)
    tried: set[tuple[Site, Choice]] = set()
    for _ in range(_MOST_MOVES):
        if not (proposals := search.flood(tried)):
            break
        tried.update(proposals.items())
        search.choices.update(search.best_of(proposals))
    return {site: choice for site, choice in search.choices.items() if choice != site.unchanged()}


class _Search:
    def __init__(self, network: Network, sites: list[Site]) -> None:
        self.choices = {site: site.unchanged() for site in sites}
        self.ends: dict[Site, list[tuple[_End, _Tensor]]] = {site: [] for site in sites}
        tensors: dict[Value, _Tensor] = {}

        def attach(x: Value, site: Site | None, port: int, makes: bool = False) -> None:
            root, base = source_of(x)
            if constant_value(root) is not None:  # It is transposed once, at compile time.
                return
            if root not in tensors:
                tensors[root] = _Tensor(root.type, _End(None, 0, tuple(range(root.rank))))
            tensor, end = tensors[root], _End(site, port, base)
            if makes:
                tensor.maker = end
            else:
                tensor.readers.append(end)
            if site:
                self.ends[site].append((end, tensor))

        for site in sites:
            operands = site.operands
            for port, x in enumerate((*operands, *site.op.results)):
                attach(x, site, port, makes=port >= len(operands))
        inside = {op for site in sites for op in site.layers}
        fixed = (op for op in network.ops if op not in inside and not isinstance(op, Permutation))
        for x in (*(x for op in fixed for x in op.operands), *network.sinks):
            attach(x, None, 0)
        self.tensors = list(tensors.values())

    def _wanting(self, end: _End, order: Order) -> Choice | None:
        """The choice with which the site at `end` has its tensor in this order."""
        if not end.site:
            return None
        if end.order(self.choices) == order:
            return self.choices[end.site]
        wanted = composed(inverse(end.base), order)
        return end.site.propose(self.choices[end.site], end.port, wanted)

    def _seeds(self) -> Iterator[tuple[Site, Choice]]:
        """For each transpose, the change at either end of it that would remove it."""
        for tensor in self.tensors:
            made = tensor.maker.order(self.choices)
            for reader in tensor.readers:
                if (read := reader.order(self.choices)) != made:
                    for end, order in (reader, made), (tensor.maker, read):
                        if end.site and (choice := self._wanting(end, order)):
                            yield end.site, choice

    def flood(self, tried: set[tuple[Site, Choice]]) -> Choices:
        """A proposal for each site that is reached. One that changes nothing stops the flood."""
        proposals: Choices = {}
        spread: set[_Tensor] = set()
        for seed in self._seeds():
            if seed[0] in proposals or seed in tried:
                continue
            proposals[seed[0]] = seed[1]
            waiting = deque([seed[0]])
            while waiting:
                for end, tensor in self.ends[waiting.popleft()]:
                    if tensor in spread:
                        continue
                    spread.add(tensor)
                    order = end.order(proposals)
                    for other in tensor.maker, *tensor.readers:
                        site = other.site
                        if site and site not in proposals and (new := self._wanting(other, order)):
                            proposals[site] = new
                            if new != self.choices[site]:
                                waiting.append(site)
        return proposals

    def best_of(self, proposals: Choices) -> Choices:
        """The least set of the proposals that gains the most."""
        energy = Energy()
        changes = {site: new for site, new in proposals.items() if new != self.choices[site]}
        switches = {site: energy.variable() for site in changes}
        touched = dict.fromkeys(tensor for site in changes for _, tensor in self.ends[site])

        def state(end: _End) -> _State:
            old = end.order(self.choices)
            if end.site not in switches:
                return OFF, old, old
            return switches[end.site], old, end.order(changes)

        for tensor in touched:
            exact, type = list(map(state, (tensor.maker, *tensor.readers))), tensor.type
            moving = [
                (on, significant(type, old), significant(type, new)) for on, old, new in exact
            ]
            _charge_orders(energy, typical(type.bytes) * _BYTE, moving)
            _charge_orders(energy, 1, exact)
        taken = energy.minimize()
        return {site: changes[site] for site, switch in switches.items() if switch in taken}


def _charge_orders(energy: Energy, price: int, states: list[_State]) -> None:
    """A tensor costs `price` for each order that it is read in. The first state is its maker's."""
    (maker, *made), *readers = [(OFF if old == new else on, old, new) for on, old, new in states]
    wants: dict[Order, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for reader, old, new in readers:
        wants[old][0].append(reader)
        if reader != OFF:
            wants[new][1].append(reader)
    for order, (if_off, if_on) in wants.items():
        old_price, new_price = (price * (each != order) for each in made)
        _charge(energy, old_price, new_price, maker, if_off, if_on)


def _charge(
    energy: Energy, old: int, new: int, maker: int, if_off: list[int], if_on: list[int]
) -> None:
    """An order of a tensor costs `old` or `new`, as `maker` is off or on, if any reader wants it.

    A cut cannot express every such term. The others get a bound that is exact when all are off, so
    what looks like a gain is one.
    """
    if OFF in if_off:  # Some reader wants it in any case.
        energy.if_any_on(old, maker, [ON])
        energy.if_any_off(new, maker, [OFF])
        return
    energy.if_any_on(new, OFF, if_on)
    energy.if_any_on(max(old - new, 0), maker, if_on)
    energy.if_any_off(old, ON, if_off)
    energy.if_any_off(max(new - old, 0), maker, if_off)
