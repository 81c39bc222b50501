import numpy as np

from layerfold.dialect import Rfft2d
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


@compute.register
def rfft2d(op: Rfft2d, x: Array) -> Array:
    spectrum = np.fft.rfft2(x.astype(np.float64), op.size)
    return np.stack([spectrum.real, spectrum.imag], axis=-1)
