"""Choosing devices, and refusing those that would give wrong numbers."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import iree.runtime as rt
import numpy as np
import pytest

import layerfold as lf
from layerfold import nnapi
from layerfold.support.memory import realigned
from layerfold.targets import preferences, vulkan
from tests.support.machine import lavapipe, needs_vulkan, run_command, without_vulkan
from tests.support.networks import small_classifier


@pytest.fixture
def cases(layerfold):
    cases = small_classifier()
    cases.network.save("net.mlir")
    np.savez("x.npz", *cases.inputs)
    return cases


def with_subgroups(model):
    """As if its code used them, as that which IREE makes for a plugin's operations may."""
    (part,) = model.plan.parts
    part = dataclasses.replace(part, target=dataclasses.replace(part.target, subgroup_size=16))
    return dataclasses.replace(model, plan=dataclasses.replace(model.plan, parts=(part,)))


def test_another_subgroup_size_or_no_driver_is_refused(cases):
    with_subgroups(lf.compile(cases.network, "mali-g610")).save("mali.lfm")
    assert (
        "has subgroups of 4, not 16" in run_command(lavapipe(4), "run", "mali.lfm", code=1).stderr
    )
    for arguments in ["mali.lfm"], ["net.mlir", "--target", "vulkan"]:
        assert "no Vulkan driver" in run_command(without_vulkan(), "run", *arguments, code=1).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": ()}, "lacks shaderInt"),
        ({"limits": vulkan.Limits(32)}, "allows 32 invocations"),
        ({"limits": vulkan.Limits(storage_buffers=2)}, "allows 2 storage buffers"),
    ],
)
def test_a_device_without_a_needed_type_or_limit_is_refused(cases, monkeypatch, change, message):
    needs_vulkan()
    model, lesser = (
        lf.compile(cases.network, "vulkan"),
        dataclasses.replace(vulkan.devices()[0], **change),
    )
    monkeypatch.setattr(vulkan, "devices", lambda: (lesser,))
    with pytest.raises(lf.TargetError, match=message):
        lf.Session(model)


def test_with_no_device_and_no_compiler_the_cpu_variant_runs_and_says_so(cases):
    with_subgroups(lf.compile(cases.network, "mali-g610,host")).save("both.lfm")
    script = """if True:
        import sys
        sys.modules["iree.compiler"] = None
        import layerfold, numpy
        session = layerfold.Session("both.lfm")
        numpy.save("y.npy", session.run(list(numpy.load("x.npz").values()))[0])
        print(*session.targets)
    """
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=without_vulkan()
    )
    assert done.stdout == "host\n"
    assert (
        "FallbackWarning: running on host alone: cannot run a model compiled for mali"
        in done.stderr
    )
    cases.check([np.load("y.npy")])
    assert "note: running on host alone" in run_command(lavapipe(4), "run", "both.lfm").stderr
    assert "subgroups" in run_command(lavapipe(4), "run", "both.lfm", "--device", 0, code=1).stderr


@pytest.mark.parametrize("fault", ["open", "load"])
def test_so_it_does_if_the_device_fails_to_open_or_to_load_the_module(cases, monkeypatch, fault):
    model = lf.compile(cases.network, [needs_vulkan(), "host"])
    if fault == "open":
        gone = [dataclasses.replace(vulkan.devices()[0], index=99)]
        monkeypatch.setattr(vulkan, "devices", lambda: gone)
        (part,) = model.plan.parts
        part = dataclasses.replace(part, target=dataclasses.replace(part.target, device=99))
    else:
        (part,) = model.plan.parts
        module = part.module.copy()
        module[bytes(module).index(b"vulkan-spirv-fb") :][:6] = list(b"absent")
        part = dataclasses.replace(part, module=realigned(module))
    model = dataclasses.replace(model, plan=dataclasses.replace(model.plan, parts=(part,)))
    with pytest.warns(lf.FallbackWarning, match="running on host alone"):
        session = lf.Session(model)
    assert session.targets == ["host"]
    cases.check(session.run(cases.inputs))
    with pytest.raises(lf.LayerfoldError):
        lf.Session(dataclasses.replace(model, fallback=None))


def test_a_profile_on_a_gpu_has_each_kernel(layerfold, cases):
    options = "--target", needs_vulkan(), "--seconds", 0, "--profile", "--json"
    steps = json.loads(layerfold("bench", "net.mlir", *options).out)["profile"]
    assert [each["kernel"] for each in steps] == ["gemm", "depthwise", "gemm", "reduction", "gemm"]
    assert all(each["microseconds"] > 0 and each["of_peak"] is None for each in steps)


def test_a_list_goes_on_without_a_driver_and_says_so(cases):
    done = run_command(without_vulkan(), "run", "net.mlir", "--target", "vulkan,host", "--json")
    assert json.loads(done.stdout)["targets"] == ["host"]
    assert "compiling without vulkan" in done.stderr


@pytest.fixture
def machine(monkeypatch):
    """Gives this machine devices of these kinds, numbered in order. Only the first opens."""
    needs_vulkan()
    real = min(vulkan.devices(), key=lambda device: device.index)

    def have(*kinds):
        found = [dataclasses.replace(real, index=i, kind=kind) for i, kind in enumerate(kinds)]
        found.sort(key=lambda device: device.kind == "cpu")
        monkeypatch.setattr(vulkan, "devices", lambda: tuple(found))

    return have


def names(targets):
    return [target.name for target in preferences(targets)]


@pytest.mark.filterwarnings("error::layerfold.FallbackWarning")
def test_beside_a_cpu_a_software_rasterizer_must_be_named(machine):
    machine("cpu")
    for listed in "vulkan,host", "host, vulkan", "vulkan,mali-g610,cortex-a76":
        with pytest.warns(lf.FallbackWarning, match="vulkan:0 .* software rasterizer"):
            assert names(listed) == [x for x in listed.split(",") if "vulkan" not in x]
    for listed in "vulkan", "vulkan:0,host", "vulkan,mali-g610":
        assert names(listed) == listed.split(",")
    with pytest.warns(lf.FallbackWarning, match="software rasterizer"):
        assert nnapi.Driver(["vulkan", "host"]).device_type == "CPU"
    machine("cpu", "integrated")
    assert preferences("vulkan,host")[0].device == 1


@pytest.mark.filterwarnings("error::layerfold.FallbackWarning")
def test_a_session_prefers_its_cpu_variant_to_a_software_rasterizer(cases, machine):
    machine("discrete")
    model, named = (lf.compile(cases.network, [gpu, "host"]) for gpu in ("vulkan", "vulkan:0"))
    model.save("both.lfm")
    assert lf.Session("both.lfm").targets == ["vulkan"]
    machine("cpu")
    with pytest.warns(lf.FallbackWarning, match="on host alone: .* software rasterizer"):
        session = lf.Session("both.lfm")
    assert session.targets == ["host"]
    cases.check(session.run(cases.inputs))
    assert lf.Session("both.lfm", device=0).targets == ["vulkan"]
    assert lf.Session(named).targets == ["vulkan:0"]
    (part,) = model.fallback.parts
    part = dataclasses.replace(part, target=dataclasses.replace(part.target, architecture="other"))
    foreign = dataclasses.replace(model.fallback, parts=(part,))
    assert lf.Session(dataclasses.replace(model, fallback=foreign)).targets == ["vulkan"]
    machine("cpu", "integrated")
    assert (model.target.require_runnable().index, named.target.require_runnable().index) == (1, 0)


def test_the_command_runs_on_the_cpu_rather_than_on_lavapipe(cases):
    command = "run", "net.mlir", "--target", "vulkan,host", "--json"
    done = run_command(lavapipe(4), *command)
    assert json.loads(done.stdout)["targets"] == ["host"]
    assert "software rasterizer" in done.stderr


def test_one_of_several_devices_is_chosen(cases, tmp_path):
    environment = lavapipe(4)
    copy = shutil.copy(environment["VK_ICD_FILENAMES"], tmp_path / "second.json")
    environment["VK_ICD_FILENAMES"] += f":{copy}"
    listed = json.loads(run_command(environment, "targets", "--json").stdout)["targets"]
    runs = {each["name"]: each["runs"] for each in listed}
    assert all(runs[name] for name in ("host", "vulkan:0", "vulkan:1"))
    assert not runs["mali-g610"]
    command = (
        "run",
        "net.mlir",
        "--target",
        "vulkan",
        "-i",
        "x.npz",
        "-o",
        "y.npz",
        "--json",
        "--device",
    )
    assert json.loads(run_command(environment, *command, 1).stdout)["targets"] == ["vulkan:1"]
    cases.check(list(np.load("y.npz").values()))
    assert "unknown Vulkan device" in run_command(environment, *command, 2, code=1).stderr


def test_targets_says_why_there_is_no_device():
    printed = run_command(without_vulkan(), "targets").stdout
    assert all(word in printed for word in ("cortex-a710", "adreno", "no Vulkan driver"))


def test_inspect_shows_each_layers_place_and_the_reasons(layerfold, cases):
    name = cases.network.ops[-1].name
    options = "--target", "mali-g610,cortex-a76", "--hint", f"{name}=cpu"
    printed = layerfold("inspect", "net.mlir", *options).out
    assert 'input "x1": int8[1x17x15x3]' in printed
    assert "part 0, on mali-g610" in printed
    assert "not mali-g610: " in printed
    assert "part 1, on cortex-a76: 2 layer(s)\n  mem_copy" in printed
    layerfold("compile", "net.mlir", *options, "-o", "net.lfm")
    assert layerfold("inspect", "net.lfm").out == printed
    assert json.loads(layerfold("inspect", "net.lfm", "--json").out)["layers"][-1]["layer"] == name


def test_a_bare_module_describes_itself_and_can_be_reset(layerfold):
    network = lf.Network()
    x = network.input("x", lf.TensorType((2,), "int8", lf.Quantization(0.5, 3)))
    network.output("old", network.state("last", x.type))
    network.update("last", x)
    lf.export(network, "a.vmfb", "cortex-a76")
    module = rt.VmModule.copy_buffer(rt.VmInstance(), Path("a.vmfb").read_bytes())
    said = json.loads(module.lookup_function("main").reflection["layerfold.signature"])
    assert (said["inputs"][0]["scale"], said["outputs"][0]["name"]) == (0.5, "old")
    assert "dotprod" in said["requires"]["features"]
    assert "reset" in module.function_names
