"""Inputs for a model that is given none."""

from collections.abc import Sequence

import numpy as np

from layerfold.errors import InputError
from layerfold.support.dimensions import names_in
from layerfold.support.signature import Array, Arrays, TensorSpec, is_float, match


def require_sizes(specs: Sequence[TensorSpec]) -> None:
    """Inputs can be made up only if their sizes are known."""
    if names := sorted(names_in([spec.sizes for spec in specs])):
        flags = " ".join(f"--shape {name}=N" for name in names)
        raise InputError(
            f"the model has open sizes: give inputs with -i, or compile its source with {flags}"
        )


def random_inputs(specs: Sequence[TensorSpec]) -> list[Array]:
    """The same on every call: floats from 0 to 1, integers from 0 to 127, or bools."""
    random = np.random.default_rng(0)
    require_sizes(specs)

    def noise(spec: TensorSpec) -> Array:
        real = random.random(spec.shape)
        if spec.dtype == bool:
            return np.asarray(real < 0.5)
        return np.asarray(real if is_float(spec.dtype) else real * 128, spec.dtype)

    return list(map(noise, specs))


def given_or_noise(specs: Sequence[TensorSpec], inputs: Arrays | None) -> list[Array]:
    return random_inputs(specs) if inputs is None else match(specs, inputs)
