"""What some tests need of the machine. A missing piece skips them, except in CI."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import layerfold as lf
from layerfold.targets import resolve, vulkan

ROOT = Path(__file__).parents[2]
CORPUS = Path(os.environ.get("LAYERFOLD_CORPUS", ROOT.parent / "shared" / "corpus"))
ARM_TOOLS = ROOT / "build/aarch64/iree/_runtime_libs"
ARM_CORES = "cortex-a53", "cortex-a76", "neoverse-v1", "cortex-a55"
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


def needs_vulkan():
    """The best device, as `vulkan:N`: beside a CPU, plain `vulkan` would skip lavapipe."""
    try:
        return f"vulkan:{vulkan.devices()[0].index}"
    except lf.TargetError as error:
        needs(False, f"a Vulkan device, such as Debian's mesa-vulkan-drivers: {error}")


def lavapipe(subgroup_size):
    """The environment of a process whose only Vulkan device is a lavapipe with such subgroups."""
    drivers = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    needs(drivers, "lavapipe (Debian: mesa-vulkan-drivers)")
    width = str(32 * subgroup_size)
    return os.environ | {"VK_ICD_FILENAMES": str(drivers[0]), "LP_NATIVE_VECTOR_WIDTH": width}


def without_vulkan():
    return os.environ | {"VK_ICD_FILENAMES": os.devnull}


def run_command(environment, *arguments, code=0):
    """`layerfold`, in a process of its own: Vulkan reads its environment only once."""
    command = [installed("layerfold"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=900)
    assert done.returncode == code, done.stderr
    return done


def run_as_mali(model, inputs, folder):
    model.save(path := folder / "mali.lfm")
    np.savez(folder / "x.npz", *inputs)
    run_command(lavapipe(16), "run", path, "-i", folder / "x.npz", "-o", folder / "y.npz")
    return list(np.load(folder / "y.npz").values())


def emulated(cpu, tool):
    """The command that runs one of IREE's aarch64 tools under qemu."""
    cpu = cpu.removesuffix("-android")
    features = resolve(cpu).features
    cpu = "max,sve=off" if "i8mm" in features else "cortex-a76" if features else cpu
    needs(shutil.which("qemu-aarch64"), "qemu-aarch64 (Debian: qemu-user)")
    needs((ARM_LIBRARIES / "lib/libstdc++.so.6").exists(), "libstdc++6-arm64-cross")
    needs((ARM_TOOLS / tool).exists(), "IREE's aarch64 runtime (make setup)")
    return ["qemu-aarch64", "-L", ARM_LIBRARIES, "-cpu", cpu, ARM_TOOLS / tool]


def installed(tool):
    return Path(sys.executable).with_name(tool)


def run_module(runner, module, inputs, count, folder, device="local-sync"):
    """The `count` outputs of a bare module, under a stock `iree-run-module`."""
    command = [*runner, f"--device={device}", f"--module={module}", "--function=main"]
    for index, array in enumerate(inputs):
        np.save(folder / f"x{index}.npy", array)
        command.append(f"--input=@{folder}/x{index}.npy")
    command += [f"--output=@{folder}/y{index}.npy" for index in range(count)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return [np.load(folder / f"y{index}.npy") for index in range(count)]


def run_on_arm(network, inputs, cpu, folder, **options):
    runner = emulated(cpu, "iree-run-module")
    lf.export(network, folder / "arm.vmfb", target=cpu, **options)
    return run_module(runner, folder / "arm.vmfb", inputs, len(network.outputs), folder)
