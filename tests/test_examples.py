import re
import runpy
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

import layerfold as lf
from tests.support.machine import ROOT
from tests.support.onnx import onnx_runtime

EXAMPLES = ROOT / "examples"
PRINTED = {
    "bare_module.py": r"each row: 0.0 9.0 0.0\n",
    "low_rank.py": r"weights: \(8, 128\) \(256, 8\)\nrule low_rank .* of 0.05: .* off by 1 of its",
    "new_op.py": r"layers: softsign\ny: -0.75 -0.5 0.0 0.5 0.75 0.9\n",
    "two_lowerings.py": r"generated kernel: \d+ microseconds\nthree loops: \d+ microseconds\n",
}
WHOLE_JOBS = "generate.py", "speak.py", "transcribe.py"


def printed_by(name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)


def test_each_has_a_test():
    assert {path.name for path in EXAMPLES.glob("*.py")} == {
        *PRINTED,
        "rule.py",
        "kernel.py",
        "kernel_int8.py",
        *WHOLE_JOBS,
    }


@pytest.mark.parametrize("name", PRINTED)
def test_a_script(name):
    assert re.search(PRINTED[name], printed_by(name))


def test_the_rule_in_ten_lines():
    network = lf.Network()
    x = network.input("x", lf.TensorType((3,)))
    network.output("y", x * x * x)
    optimized = lf.optimize(network, plugins=EXAMPLES / "rule.py", check=True)
    assert [op.mnemonic for op in optimized] == ["activation", "elementwise_binary"]
    assert len((EXAMPLES / "rule.py").read_text().splitlines()) <= 10


@pytest.mark.conformance
def test_a_language_model_of_four_bits_answers():
    question = "What is the capital of France?"
    assert "Paris" in printed_by("generate.py", ROOT / "build/smollm2-int4", question)


@pytest.mark.conformance
def test_greedy_text_in_floats_is_onnx_runtimes():
    path, prompt = ROOT / "build/smollm2-fp32/model.onnx", [6403, 1980, 253, 655]
    greedy = runpy.run_path(EXAMPLES / "generate.py")["greedy"]
    ours = list(islice(greedy(lf.Session(lf.compile(path, feedback=True)), prompt), 64))
    peer, tokens = onnx_runtime(path), np.int64([prompt + ours[:-1]])
    feed = {each.name: np.zeros((1, 3, 0, 64), np.float32) for each in peer.get_inputs()}
    (logits,) = peer.run(["logits"], feed | {"input_ids": tokens, "attention_mask": 0 * tokens + 1})
    assert logits[0, len(prompt) - 1 :].argmax(1).tolist() == ours


@pytest.mark.conformance
def test_what_is_spoken_is_transcribed(tmp_path):
    text = "The weather is very nice today. We will walk to the river."
    printed_by("speak.py", text, tmp_path / "speech.wav")
    heard = printed_by("transcribe.py", tmp_path / "speech.wav")
    assert re.findall(r"\w+", heard.lower()) == re.findall(r"\w+", text.lower())
