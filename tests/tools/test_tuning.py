"""The tuner's decisions, on a machine whose times are made up, and the commands around it."""

import json
from dataclasses import replace

import numpy as np
import pytest

import layerfold as lf
from layerfold.compiler import tuning
from layerfold.runtime.profiling import Step
from tests.support.networks import Cases


@pytest.fixture
def network():
    cases = Cases(0)
    made, x = cases.network, cases.input((3, 16))
    for name in "first", "second":
        x = made.fully_connected(x, cases.weights((16, 16), 0), name=name)
    cases.output(x)
    return made


class FakeSession:
    def __init__(self, model, threads):
        self.model = model


@pytest.fixture
def machine(monkeypatch):
    """A layer with a schedule takes `profiled` of its time in a profile, and `real` in a call."""
    factors = {"profiled": {}, "real": {}}

    def times(model, kind):
        changed = model.recipe["schedule"]
        return {x: 100 * factors[kind].get(x, 1) ** (x in changed) for x in ("first", "second")}

    def profile(model, *_, **__):
        return [
            Step((x,), "gemm", 0, time, 0, None) for x, time in times(model, "profiled").items()
        ]

    monkeypatch.setattr(tuning, "profile", profile)
    monkeypatch.setattr(tuning, "Session", FakeSession)
    monkeypatch.setattr(tuning, "_TURN_SECONDS", 0)
    monkeypatch.setattr(
        tuning.Tuner, "_seconds", lambda _, x: sum(times(x.model, "real").values()) / 1e6
    )
    monkeypatch.setattr(
        tuning.Tuner,
        "_compiled",
        lambda tuner, x: replace(
            tuner._kept.model, recipe={"schedule": tuning._schedule(x).layers}
        ),
    )
    monkeypatch.setattr(tuning, "_MOST_RANKS", 1)
    return factors


def test_only_what_the_whole_model_bears_out_is_kept(network, machine):
    machine["profiled"] = {"first": 0.8, "second": 1.5}
    assert lf.tune(network, seconds=600).layers == {}
    machine["real"] = machine["profiled"]
    schedule = lf.tune(network, seconds=600)
    assert (list(schedule.layers), schedule.tuning["ratio"]) == (["first"], 0.9)
    assert lf.plans(network, schedule=schedule)["first"].overrides


def test_each_call_gets_further_however_short_its_time(network, machine, monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_RANKS", 2)
    first = lf.tune(network, seconds=0)
    second = lf.tune(network, seconds=0, schedule=first)
    assert 0 < len(first.tuning["tried"]["first"]) < len(second.tuning["tried"]["first"])


def test_a_search_is_not_resumed_for_another_model_or_other_threads(network, machine):
    earlier = lf.tune(network, seconds=0)
    with pytest.raises(lf.ScheduleError, match=r"tuned for .* 1 thread.* this is .* 2 thread"):
        lf.tune(network, threads=2, schedule=earlier)
    network.insert_after(network.outputs["y0"], network.softmax)
    with pytest.raises(lf.ScheduleError, match="tuned for model"):
        lf.tune(network, schedule=earlier)


def test_noise_is_seldom_taken_for_a_gain():
    random = np.random.default_rng(0)
    noise = np.exp(random.normal(0, 0.05, (2000, tuning._SESSIONS * tuning._TURNS)))
    assert np.mean([tuning.is_faster(list(each)) for each in noise]) < 0.02
    assert np.mean([tuning.is_faster(list(each)) for each in noise * 0.93]) > 0.95


def test_it_is_interrupted_and_resumed(network, machine, layerfold, monkeypatch, tmp_path):
    machine["real"] = machine["profiled"] = {"first": 0.8}
    network.save("model.mlir")
    rounds, attempt = [], tuning.Tuner._try

    def interrupted(tuner, trials):
        rounds.append({(each.layer, each.label) for each in trials})
        if len(rounds) == 2:
            raise KeyboardInterrupt
        attempt(tuner, trials)

    monkeypatch.setattr(tuning.Tuner, "_try", interrupted)
    command = "tune", "model.mlir", "-o", "s.json", "--seconds", 600
    assert "interrupted" in layerfold(*command).err
    assert list(lf.Schedule.load("s.json").layers) == ["first"]
    out, err = layerfold(*command, "--json")
    assert "going on from s.json" in err
    assert rounds[2] == rounds[1] != rounds[0]
    assert json.loads(out)["ratio"] == 0.9
    (tmp_path / "other.json").write_text("[1]")
    layerfold("tune", "model.mlir", "-o", "other.json", code=1)
    assert (tmp_path / "other.json").read_text() == "[1]"


def test_a_real_search_leaves_a_schedule_that_agrees(network, layerfold, monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_RANKS", 1)
    monkeypatch.setattr(tuning, "_TURN_SECONDS", 0.001)
    network.save("model.mlir")
    assert "alternatives tried" in layerfold("tune", "model.mlir", "-o", "s.json").out
    assert lf.Schedule.load("s.json").tuning["tried"]
    layerfold("check", "model.mlir", "--schedule", "s.json")


def test_a_listed_schedule_is_edited_and_stays_in_the_file(network, layerfold, tmp_path):
    network.save("model.mlir")
    assert (
        '"gemm" "portable"'
        in layerfold("schedule", "model.mlir", "--layer", "first", "-o", "s.json").out
    )
    (path := tmp_path / "s.json").write_text(path.read_text().replace("gemm", "portable"))
    layerfold("compile", "model.mlir", "--schedule", path, "-o", "a.lfm")
    listed = json.loads(layerfold("schedule", "a.lfm", "--json").out)["plans"]
    assert [each["choices"]["kernel"] for each in listed] == ["portable", "gemm"]
    assert "portable" in layerfold("bench", "a.lfm", "--layer", "first").out
