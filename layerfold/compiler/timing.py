"""Timing one layer of a model by itself."""

from dataclasses import replace

import numpy as np

from layerfold.compiler.build import Build
from layerfold.compiler.parts import Planned
from layerfold.compiler.sources import as_source
from layerfold.dialect import Constant, Network, Op, Verbatim, walk
from layerfold.errors import InputError, quoted, unknown
from layerfold.importers.options import ImportOptions
from layerfold.runtime.profiling import Step, profile
from layerfold.support.dimensions import names_in
from layerfold.support.noise import random_inputs
from layerfold.support.schedule import Schedule

_CALLS = 100


def timed_alone(build: Build, layer: str) -> Step:
    """As the optimizer left it. If it takes several dispatches, the result has their total."""
    planned = build.planned()
    part, ops, scheduled = _found(planned, layer)
    if sizes := sorted(names_in([x.shape for op in ops for x in (*op.operands, *op.results)])):
        raise InputError(
            f"layer {quoted(layer)} has open sizes; give a number for {', '.join(sizes)}, "
            f"as in --shape {sizes[0]}=N or shapes="
        )
    options = replace(
        build.options,
        target=planned.backends[part].target,
        schedule=Schedule(
            {ops[0].name: build.options.scheduled.layers.get(scheduled, {})}
        ).lenient(),
        passes=[],
        shapes=None,
        signature=None,
        feedback=False,
        profile=True,
    )
    alone = ops[0].network.extract(ops, with_constants=True)
    model = Build(as_source(alone, ImportOptions()), options).model(with_source=False)
    # Plain integers may well be indices.
    pairs = zip(model.inputs, random_inputs(model.inputs), strict=True)
    inputs = [
        np.zeros_like(x) if x.dtype.kind == "i" and spec.scale is None else x for spec, x in pairs
    ]
    steps = profile(model, inputs, options.threads, calls=_CALLS)
    if not steps:
        raise InputError(f"layer {quoted(layer)} computes nothing, and so has no dispatch to time")
    longest, total = max(steps, key=lambda x: x.microseconds), sum(x.microseconds for x in steps)
    of_peak = longest.of_peak and longest.of_peak * longest.microseconds / total
    return replace(longest, start_us=0.0, microseconds=total, of_peak=of_peak)


def _found(planned: Planned, layer: str) -> tuple[Network, list[Op], str]:
    """Its part, the layers of its kernel or else all that it became, and its name in a schedule."""
    homes = {op: x for x in planned.backends for op in walk(x) if not isinstance(op, Constant)}
    choices, named = planned.scheduling.choices, [op for op in homes if op.name == layer]
    # The conversions and transposes around a layer have its name too.
    own = [op for op in named if not isinstance(op, Verbatim)] or named
    hosts = [name for name, each in choices.items() if own and own[0] in each.ops]
    if layer in choices and (not own or choices[layer].ops[0] in own):
        hosts = [layer]
    if hosts:
        ops = list(choices[hosts[0]].ops)
        return homes[ops[0]], ops, hosts[0]
    if own:
        return homes[own[0]], [op for op in own if op.network is own[0].network], ""
    names = dict.fromkeys([*choices, *(op.name for op in homes)])
    raise InputError(f"after the optimizer, it has an {unknown('layer', layer, names)}")
