"""Count the instructions of one call under qemu, against LiteRT/XNNPACK. These are not times.

    python benchmarks/arm_emulated.py MODEL.tflite... [--target cortex-a76] [--loops | --brief]

It needs `make emulators`, a C compiler and micromamba, with which it installs an aarch64 Python and
llvm-mca under build/.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from inner_loops import InnerLoop, inner_loops

import layerfold as lf

HERE = Path(__file__).parent
BUILD = HERE.parent / "build"
# qemu's name for the core, and what Linux reports of it: its part number and its features.
_DOTPROD = "fp asimd atomics fphp asimdhp asimdrdm asimddp"
CORES = {
    "cortex-a53": ("cortex-a53", 0xD03, "fp asimd"),
    "cortex-a76": ("cortex-a76", 0xD0B, _DOTPROD),
    "neoverse-v1": ("max,sve=off,sme=off", 0xD40, f"{_DOTPROD} i8mm"),
}
PEER = """
import sys
from ai_edge_litert.interpreter import Interpreter
model = Interpreter(sys.argv[1], num_threads=1)
model.allocate_tensors()
for _ in range(int(sys.argv[2])):
    model.invoke()
"""
# qemu cannot start the program that reports the CPU's features, from inside an emulated one.
OURS = """
import sys, numpy, layerfold
from layerfold import targets
model = layerfold.Model.load(sys.argv[1])
targets.host_features = lambda: model.target.features
session = layerfold.Session(model)
inputs = [numpy.zeros(x.shape, x.dtype) for x in session.inputs]
for _ in range(int(sys.argv[2])):
    session.run(inputs)
"""


def run(*command: object, **options: object) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command[0]} failed: {done.stderr[-2000:]}")
    return done


def conda(name: str, *packages: str) -> Path:
    if not (prefix := BUILD / name).exists():
        run("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", *packages)
    return prefix


def arm_python() -> Path:
    """With both engines' own aarch64 wheels."""
    python = conda("arm-python", "--platform", "linux-aarch64", "python=3.11")
    if not (site := python / "site").exists():
        platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in (17, 27, 28)]
        names = "numpy", "ml-dtypes", "ai-edge-litert", "iree-base-runtime"
        wheels = [f"{name}=={version(name)}" for name in names]
        flags = "--no-deps", "--only-binary=:all:", "--python-version=3.11", *platforms
        run(sys.executable, "-m", "pip", "install", f"--target={site}", *flags, *wheels)
    return python


class Emulator:
    def __init__(self, target: str, scratch: Path) -> None:
        self.target, self.scratch, (cpu, part, features) = target, scratch, CORES[target]
        major = int(re.search(r"version (\d+)", run("qemu-aarch64", "--version").stdout)[1])
        plugin, api = scratch / "count.so", f"-DAPI_VERSION={1 if major < 9 else 2}"
        run("cc", "-O2", "-shared", "-fPIC", api, HERE / "count.c", "-o", plugin)
        # XNNPACK chooses its kernels by these files, and qemu would show it the host's.
        root = scratch / "root"
        (cpus := root / "sys/devices/system/cpu").mkdir(parents=True)
        for name in "possible", "present", "online":
            (cpus / name).write_text("0\n")
        (root / "proc").mkdir()
        fields = {"processor": 0, "Features": features, "CPU implementer": "0x41"}
        fields |= {"CPU architecture": 8, "CPU variant": "0x0", "CPU part": hex(part)}
        (root / "proc/cpuinfo").write_text("".join(f"{k}\t: {v}\n" for k, v in fields.items()))
        (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
        self.command = "qemu-aarch64", "-L", root, "-cpu", cpu, "-plugin", plugin

    def _one_call(self, script: str, model: Path) -> int:
        """A run of two calls, less a run of one. A first only leaves Python's bytecode on disk."""
        python = arm_python()
        environment = {"PYTHONPATH": f"{python / 'site'}:{HERE.parent}", "PYTHONHASHSEED": "0"}
        environment |= {"OPENBLAS_NUM_THREADS": "1"}
        command = *self.command, python / "bin/python3.11", "-c", script, model
        runs = (run(*command, calls, env=os.environ | environment) for calls in (0, 1, 2))
        _, one, two = (int(re.findall(r"instructions: (\d+)", each.stderr)[-1]) for each in runs)
        return two - one

    def ours(self, model: Path, **options: bool) -> int:
        lf.compile(model, self.target, **options).save(compiled := self.scratch / "model.lfm")
        return self._one_call(OURS, compiled)

    def litert(self, model: Path) -> int:
        return self._one_call(PEER, model)


def cycles(loop: InnerLoop, target: str) -> float:
    """For one turn, by llvm-mca's model of the core. It takes a Cortex-A76 for an A57."""
    tool, turns = conda("llvm", "llvm-tools") / "bin/llvm-mca", 100
    flags = "-mtriple=aarch64", f"-mcpu={target}", f"-iterations={turns}"
    report = run(tool, *flags, input="\n".join(loop.instructions)).stdout
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / turns


def report_loops(model: Path, target: str, each_one: bool) -> None:
    loops = list(inner_loops(lf.emit(model, "asm", target)))
    shapes = {(each.products, len(each.instructions)): each for each in loops}
    rows = [(*shape, cycles(each, target), each) for shape, each in shapes.items()]
    median = statistics.median(turn / products for products, _, turn, _ in rows)
    print(
        f"  {len(loops)} inner loops, {sum(bool(each.spills) for each in loops)} with spills; "
        f"cycles for each multiply-add instruction: median {median:.2f}"
    )
    for products, length, turn, each in rows if each_one else ():
        print(f"  {each.function:40} {products:4} of {length:4} multiply; {turn:6.1f} cycles")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL.tflite")
    parser.add_argument("--target", choices=CORES, default="cortex-a76")
    parser.add_argument("--loops", action="store_true", help="list each distinct inner loop")
    parser.add_argument("--brief", action="store_true", help="only the counts against LiteRT")
    options, ratios = parser.parse_args(), []
    print(f"Emulated as {options.target}, and modelled by llvm-mca. These are not times.")
    with tempfile.TemporaryDirectory() as scratch:
        emulator = Emulator(options.target, Path(scratch))
        for model in options.models:
            ours, peer = emulator.ours(model), emulator.litert(model)
            ratios.append(ours / peer)
            print(
                f"{model.stem}: {ours:,} instructions; LiteRT {peer:,} ({ours / peer:.2f})",
                flush=True,
            )
            if not options.brief:
                portable = emulator.ours(model, kernels=False)
                print(f"  portable {portable:,} ({ours / portable:.2f})")
                report_loops(model, options.target, options.loops)
    print(f"geometric mean of the ratios to LiteRT: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
