"""What some tests need of the machine. A missing piece skips them, except in CI."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import layerfold as lf
from layerfold.targets import resolve

ROOT = Path(__file__).parents[2]
CORPUS = Path(os.environ.get("LAYERFOLD_CORPUS", ROOT.parent / "shared" / "corpus"))
ARM_TOOLS = ROOT / "build/aarch64/iree/_runtime_libs"
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")


def needs(present, what):
    if not present:
        (pytest.fail if os.environ.get("LAYERFOLD_CI") else pytest.skip)(f"needs {what}")


def corpus(name):
    needs(CORPUS.is_dir(), f"the model corpus at {CORPUS} (or set LAYERFOLD_CORPUS)")
    return CORPUS / name


def needs_cpu(target):
    """No package can supply a CPU, so this skips in CI too."""
    try:
        resolve(target).require_runnable()
    except lf.TargetError as error:
        pytest.skip(str(error))


def emulated(cpu, tool):
    """The command that runs one of IREE's aarch64 tools under qemu."""
    needs(shutil.which("qemu-aarch64"), "qemu-aarch64 (Debian: qemu-user)")
    needs((ARM_LIBRARIES / "lib/libstdc++.so.6").exists(), "libstdc++6-arm64-cross")
    needs((ARM_TOOLS / tool).exists(), "IREE's aarch64 runtime (make setup)")
    return ["qemu-aarch64", "-L", ARM_LIBRARIES, "-cpu", cpu, ARM_TOOLS / tool]


def installed(tool):
    return Path(sys.executable).with_name(tool)


def run_module(runner, module, inputs, count, folder):
    """The `count` outputs of a bare module, under a stock `iree-run-module`."""
    command = [*runner, "--device=local-sync", f"--module={module}", "--function=main"]
    for index, array in enumerate(inputs):
        np.save(folder / f"x{index}.npy", array)
        command.append(f"--input=@{folder}/x{index}.npy")
    command += [f"--output=@{folder}/y{index}.npy" for index in range(count)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return [np.load(folder / f"y{index}.npy") for index in range(count)]


def run_on_arm(network, inputs, cpu, folder, **options):
    runner = emulated(cpu, "iree-run-module")
    lf.export(network, folder / "arm.vmfb", target=cpu, **options)
    return run_module(runner, folder / "arm.vmfb", inputs, len(network.outputs), folder)
