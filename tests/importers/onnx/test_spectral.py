"""Fourier transforms and their windows, against ONNX Runtime."""

import numpy as np
import pytest

import layerfold as lf
from tests.support.networks import assert_close
from tests.support.onnx import Graph, imported


@pytest.mark.parametrize("length", [None, 1, 2, 5, 8])
@pytest.mark.parametrize(
    ("components", "inverse", "onesided"), [(1, 0, 0), (1, 0, 1), (2, 0, 0), (1, 1, 0), (2, 1, 0)]
)
def test_dft(length, components, inverse, onesided):
    g = Graph(opset=20)
    x = g.input(2, 6, 3, components)
    g.check(g.DFT(x, length or "", -3, inverse=inverse, onesided=onesided))


@pytest.mark.parametrize("length", [None, 3, 7, 12])
def test_the_inverse_of_half_a_spectrum(length):
    g = Graph(opset=20)
    model = g.model(g.DFT(g.input(2, 4, 2), length or "", inverse=1, onesided=1))
    expected = np.fft.irfft(g.feed["x0"].view(np.complex64), length, 1)
    assert_close(lf.evaluate(imported(model), g.feed)[0], expected)


def test_the_axis_was_once_an_attribute():
    g = Graph(opset=17)
    x = g.input(2, 4, 3, 2)
    g.check([g.DFT(x), g.DFT(x, axis=2)], compiled=True)


def test_stft():
    g = Graph()
    x = g.input(2, 50, 1)
    g.check([g.STFT(x, 3, g.input(8)), g.STFT(x, 9, "", 7, onesided=0)], compiled=True)


def test_stft_of_any_length():
    """The sound is quiet, since ONNX Runtime is not exact for lengths other than powers of two."""
    g = Graph()
    y = g.STFT(g.Mul(g.input(2, 200, 1), 0.1), 30, g.HannWindow(80))
    feeds = ({"x0": g.noise(*shape, 1)} for shape in [(1, 80), (3, 139)])
    session = g.check_open(y, {"x0": ["batch", "samples", 1]}, *feeds)
    assert session.run([g.noise(1, 79, 1)])[0].shape == (1, 0, 41, 2)
    with pytest.raises(lf.InputError, match="samples"):
        session.run([g.noise(1, 3, 1)])


def test_windows_and_mel_bands():
    g = Graph()
    windows = [g.HannWindow(9), g.HammingWindow(8, periodic=0), g.BlackmanWindow(7)]
    g.check([*windows, g.MelWeightMatrix(20, 128, 16000, 20.0, 7600.0)])
