"""A network built in Python, and run by IREE's own tool: `python examples/bare_module.py`."""

import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import layerfold as lf

RUNNER = Path(sysconfig.get_path("scripts")) / "iree-run-module"


def edge_detector() -> lf.Network:
    network = lf.Network()
    image = network.input("image", lf.TensorType((1, 4, 4, 1)))
    slope = network.constant(np.float32([-1, 1]).reshape(1, 1, 2, 1))
    network.output("edges", network.activation(network.convolution2d(image, slope), "abs"))
    return network


def main() -> None:
    image = np.tile(np.float32([0, 0, 9, 9]), 4).reshape(1, 4, 4, 1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        lf.export(edge_detector(), folder / "edges.vmfb")
        np.save(folder / "image.npy", image)
        flags = "--device=local-sync", "--module=edges.vmfb", "--function=main"
        files = "--input=@image.npy", "--output=@edges.npy"
        subprocess.run([RUNNER, *flags, *files], cwd=folder, check=True)
        print("each row:", *np.load(folder / "edges.npy")[0, 0, :, 0])


if __name__ == "__main__":
    main()
