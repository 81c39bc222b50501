"""Show whether memory stays flat over many calls, and over many models with different weights.

python benchmarks/memory.py [--calls 100000] [--models 200]
"""

import argparse
import gc
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from versus_peers import resident

import layerfold as lf

WIDTH = 512


def recurrent(seed: int) -> lf.Network:
    """It has state, and a megabyte of weights."""
    network, type = lf.Network(), lf.TensorType((1, WIDTH))
    weights = np.random.default_rng(seed).normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
    x = network.input("x", type) + network.state("h", type)
    y = network.activation(network.fully_connected(x, network.constant(weights)), "tanh")
    network.update("h", y)
    network.output("y", y)
    return network


def growth(step: Callable[[int], object], count: int) -> float:
    """In MB, over `count` steps, after a tenth as many have warmed the allocators up."""
    readings = []
    for steps in range(count, count + count // 10), range(count):
        for index in steps:
            step(index)
        gc.collect()
        readings.append(resident())
    return (readings[1] - readings[0]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--models", type=int, default=200)
    options, arrays = parser.parse_args(), [np.ones((1, WIDTH), np.float32)]
    session = lf.Session(lf.compile(recurrent(0), cache=False))
    print(
        f"{options.calls:,} calls: {growth(lambda _: session.run(arrays), options.calls):+.1f} MB"
    )
    with tempfile.TemporaryDirectory() as folder:

        def load_and_run(seed: int) -> None:
            recurrent(seed).save(path := Path(folder) / "model.mlir")
            lf.Session(lf.compile(lf.load(path), cache=False)).run(arrays)

        print(f"{options.models} models of 1 MB: {growth(load_and_run, options.models):+.1f} MB")


if __name__ == "__main__":
    main()
