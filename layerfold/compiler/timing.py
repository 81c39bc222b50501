"""Timing one layer of a model by itself."""

from dataclasses import replace

import numpy as np

from layerfold.compiler.build import Build
from layerfold.compiler.parts import Planned
from layerfold.compiler.sources import as_source
from layerfold.dialect import Constant, Network, Op, walk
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
            f"layer {quoted(layer)} has open sizes; give a number for {', '.join(sizes)}"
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
    """Its part, the layers of its kernel or else just itself, and its name in a schedule."""
    homes = {op: x for x in planned.backends for op in walk(x) if not isinstance(op, Constant)}
    choices = planned.scheduling.choices
    hosts = (name for name, plan in planned.plans.items() if layer in plan.layers)
    if name := layer if layer in choices else next(hosts, ""):
        return homes[choices[name].ops[0]], list(choices[name].ops), name
    for op in (each for each in homes if each.name == layer):
        return homes[op], [op], ""
    raise InputError(
        f"after the optimizer, it has an {unknown('layer', layer, (x.name for x in homes))}"
    )
