from dataclasses import asdict

import numpy as np
import typer

import layerfold as lf
from layerfold.support.noise import random_inputs
from layerfold.tools import options
from layerfold.tools.bench import time_calls
from layerfold.tools.terminal import report


def demo(threads: options.Threads = 1, json: options.Json = False) -> None:
    """Build, optimize, compile, check and time a small network. It needs no files.

    Example: layerfold demo --threads 2
    """
    from layerfold.tools.demo_network import SEED, build_network  # This imports the compiler.

    def say(text: str) -> None:
        if not json:
            report(text, {}, False)

    network = build_network()
    say(
        "1. Built a small int8 MobileNet-like network in Python, with transposes around each\n"
        f"   convolution. Its weights are random (seed {SEED}), so it recognises nothing."
    )
    optimized = lf.optimize(network)
    before, after = ([op.mnemonic for op in each.ops] for each in (network, optimized))
    transposes = [before.count("transpose"), after.count("transpose")]
    say(
        f"2. Optimized it: {transposes[0]} transposes folded to {transposes[1]}, "
        f"and {len(before)} layers to {len(after)}. The first block, without its constants:\n"
        f"     before: {_first_block(before)}\n     after:  {_first_block(after)}"
    )
    session = lf.Session(lf.compile(optimized, threads=threads), threads)
    say(f"3. Compiled it for this machine ({session.target.architecture}), with generated kernels.")
    arrays = random_inputs(session.inputs)
    (ours,), (expected,) = session.run(arrays), lf.evaluate(network, arrays)
    wrong = int(np.count_nonzero(ours != expected))
    verdict = (
        f"{wrong} of {ours.size} scores DIFFER" if wrong else f"all {ours.size} scores are equal"
    )
    say(f"4. Checked it against the numpy reference of the original: {verdict}.")
    timing = time_calls(lambda: session.run(arrays), seconds=1)
    facts = {"seed": SEED, "transposes": transposes, "differing_scores": wrong} | asdict(timing)
    report(f"5. Timed it: {timing}.", facts, json)
    raise typer.Exit(1 if wrong else 0)


def _first_block(mnemonics: list[str]) -> str:
    layers = [name for name in mnemonics if name != "constant"]
    shown = layers[: layers.index("depthwise_convolution2d") + 1]
    return " > ".join(name.removesuffix("_convolution2d") for name in shown)
