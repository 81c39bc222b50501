import json
import subprocess
import sys

from tests.support.machine import ROOT
from tests.support.tflite import Graph


def test_the_comparison_measures_any_model_and_reports_those_that_fail(tmp_path):
    graph = Graph()
    graph.operator("RELU", [graph.input((1, 9))], graph.tensor((1, 9)))
    model = graph.save(tmp_path / "relu.tflite")
    command = [sys.executable, ROOT / "benchmarks/versus_peers.py", model, "no.tflite", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "error: no.tflite" in done.stderr) == (1, True)
    row = json.loads(done.stdout)[str(model)]
    assert row["largest_gap"] == 0
    assert {"ratio", "mb", "peer_mb", "compile_s", "compile_mb"} < set(row)


def test_the_scaling_benchmark_gives_a_row_for_each_size():
    command = [sys.executable, ROOT / "benchmarks/scaling.py", "5", "10"]
    rows = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [row.split()[0] for row in rows] == ["layers", "5", "10"]


def test_the_recurrent_benchmark_gives_a_row_for_each_layer():
    command = [sys.executable, ROOT / "benchmarks/recurrent.py", "--steps=3", "--units=4"]
    rows = subprocess.check_output(command, text=True).splitlines()
    assert [row.split()[0] for row in rows] == ["layer", "GRU", "LSTM"]


def test_the_memory_benchmark_reports_calls_and_models():
    command = [sys.executable, ROOT / "benchmarks/memory.py", "--calls=10", "--models=1"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert [line.partition(":")[0] for line in lines] == ["10 calls", "1 models of 1 MB"]
