from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import typer

import layerfold as lf
from layerfold.errors import InputError, printable, quoted
from layerfold.files import reading
from layerfold.signature import Array, TensorSpec, describe, is_float
from layerfold.tools import options
from layerfold.tools.arrays import random_inputs, read_inputs, read_numpy
from layerfold.tools.images import Normalization
from layerfold.tools.layers import expose, prefix
from layerfold.tools.terminal import note, report

Faults = dict[str, str]


@dataclass(frozen=True)
class _Limits:
    steps: int
    tolerance: float | None
    float16: bool

    def fault(self, spec: TensorSpec, ours: Array, theirs: Array) -> str | None:
        if ours.shape != theirs.shape:
            return f"it is {spec}, not {describe(theirs.shape, theirs.dtype)}"
        if not is_float(spec.dtype):
            gap = int(np.abs(ours.astype(object) - theirs.astype(object)).max(initial=0))
            return f"off by up to {gap}" if gap > self.steps * (spec.scale is not None) else None
        ours, theirs = ours.astype(float), theirs.astype(float)
        is_finite = np.isfinite(ours) & np.isfinite(theirs)
        if not np.array_equal(ours[~is_finite], theirs[~is_finite], equal_nan=True):
            return "they differ in what is NaN or infinite"
        gap_norm, size = (
            float(np.linalg.norm(x))
            for x in ((ours[is_finite] - theirs[is_finite]), theirs[is_finite])
        )
        usual = 2e-2 if self.float16 or spec.dtype.itemsize == 2 else 2e-4
        limit, share = (
            usual if self.tolerance is None else self.tolerance,
            gap_norm / max(size, 1e-6),
        )
        return f"off by {share:.2g} of its norm" if share > limit else None

    def faults(
        self, specs: Sequence[TensorSpec], ours: Sequence[Array], theirs: Sequence[Array]
    ) -> Faults:
        found = {s.name: self.fault(s, a, b) for s, a, b in zip(specs, ours, theirs, strict=True)}
        return {name: fault for name, fault in found.items() if fault}


def check(
    model: options.ModelFile,
    how: options.Compiling,
    inputs: options.InputFiles = None,
    against: Annotated[
        str,
        typer.Option(metavar="WHAT", help="reference, another target, or a .npz from `run -o`."),
    ] = "reference",
    steps: Annotated[int, typer.Option(min=0, help="How far a quantized code may be off.")] = 1,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="How far floats may be off, as a share of their norm."),
    ] = None,
    quantize: options.Quantize = False,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Compare a compiled model with something else, and name the first layer that differs.

    Example: layerfold check mobilenet.tflite -i photo.jpg --target vulkan --against host
    """
    limits, session = _Limits(steps, tolerance, how.float16), how.session(model, device)
    if inputs:
        arrays, *more = read_inputs(inputs, session.inputs, Normalization(), quantize)
        if more:
            raise InputError("check takes one set of inputs")
    else:
        arrays = random_inputs(session.inputs)
        note("no input was given with -i, so the inputs are seeded noise")
    first = None
    if against.lower().endswith(".npz"):
        with reading(against) as file:
            saved = read_numpy(file)
        if inner := saved.keys() - {printable(spec.name) for spec in session.outputs}:
            network = how.network(model)
            names = list(dict.fromkeys(op.name for op in network.ops))
            expose(network, sorted(inner))
            session = how.session(network, device)
        faults = _against_saved(session, arrays, saved, limits)
        first = next((name for name in names if name in faults), None) if inner else None
    else:

        def compare(network: "lf.Network", ours: lf.Session) -> Faults:
            if against == "reference":
                theirs = lf.evaluate(network, arrays)
            else:
                other = replace(how, target=against, float16=False, dump=None)
                theirs = other.session(network, device).run(arrays)
            return limits.faults(ours.outputs, ours.run(arrays), theirs)

        if faults := compare(network := how.network(model), session):
            first = _first(network, lambda part: bool(compare(part, how.session(part, device))))
    lines = [f"{quoted(name)}: {fault}" for name, fault in faults.items()]
    lines += [f"the first layer that differs is {quoted(first)}"] if first is not None else []
    facts = {"agrees": not faults, "against": against, "faults": faults, "first_layer": first}
    report("\n".join(lines) or f"it agrees with {against}", facts, json)
    raise typer.Exit(1 if faults else 0)


def _against_saved(
    session: lf.Session, arrays: list[Array], saved: dict[str, Array], limits: _Limits
) -> Faults:
    if not saved or any(array.dtype.kind not in "biuf" for array in saved.values()):
        raise InputError("the saved outputs must be arrays of numbers")
    faults = Faults()
    for spec, ours in zip(session.outputs, session.run(arrays), strict=True):
        if (theirs := saved.get(printable(spec.name))) is not None:
            is_real = (
                theirs.dtype.kind == "f" and spec.scale is not None and theirs.shape == spec.shape
            )
            faults |= limits.faults([spec], [ours], [spec.quantize(theirs) if is_real else theirs])
    return faults


def _first(network: "lf.Network", differs: Callable[["lf.Network"], bool]) -> str | None:
    """By halving, so that layers are fused as in the whole, but for those at the cut."""
    ops = network.ops
    places = [index for index, op in enumerate(ops) if op.operands]
    found = bisect_left(places, True, key=lambda index: differs(prefix(network, index + 1)))
    return ops[places[found]].name if found < len(places) else None
