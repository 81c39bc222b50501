import re
import subprocess

import pytest

import layerfold as lf
from layerfold import targets
from layerfold.lowering.cpu.isa import best_instruction_set
from tests.support.machine import emulated
from tests.support.networks import Cases


def test_each_of_a_list_is_checked():
    assert [each.name for each in targets.preferences("mali-g610, host,host")] == [
        "mali-g610",
        "host",
    ]
    for misspelt, meant in (
        ("cortex-a760", "cortex-a76"),
        ("mali-g61", "mali-g615"),
        ("vulcan", "vulkan"),
    ):
        with pytest.raises(lf.TargetError, match=f'target "{misspelt}"; did you mean "{meant[:8]}'):
            targets.preferences(["host", misspelt])
    with pytest.raises(lf.TargetError, match="empty"):
        targets.preferences([])


def test_product_names_and_triples():
    names = "mali-g610", "mali-g68", "immortalis-g925", "adreno-740"
    architectures = [targets.resolve(name).architecture for name in names]
    assert architectures == ["valhall3", "valhall2", "arm5gen", "adreno"]
    assert targets.resolve("cortex-a55-android").triple == "aarch64-linux-android29"
    for name in "mali-g610-android", "x86-64-android", "cortex-a55-androids":
        with pytest.raises(lf.TargetError, match="unknown target"):
            targets.resolve(name)


@pytest.mark.parametrize(
    ("machine", "like", "kernels"),
    [
        ("aarch64", "neoverse-v1", "NeonI8mm"),
        ("aarch64", "cortex-a76", "NeonDotprod"),
        ("aarch64", "cortex-a53", "Neon"),
        ("x86_64", "cascadelake", "Avx512Vnni"),
        ("x86_64", "x86-64-v4", "Avx512"),
        ("x86_64", "x86-64-v2", "InstructionSet"),
    ],
)
def test_host_gets_the_best_kernels_that_it_can_run(machine, like, kernels, monkeypatch):
    monkeypatch.setattr(targets.cpus, "_architecture", lambda: machine)
    monkeypatch.setattr(
        targets.cpus, "host_features", lambda: frozenset(targets.TARGETS[like].features)
    )
    targets.host().require_runnable()
    assert type(best_instruction_set(targets.host())).__name__ == kernels


def test_arm_features_are_spelled_as_iree_reports_them():
    report = subprocess.check_output(emulated("cortex-a76", "iree-cpuinfo"), text=True)
    present = {name for name, flag in map(str.split, report.splitlines()) if flag == "1"}
    assert set(targets.TARGETS["cortex-a76"].features) <= present


@pytest.mark.parametrize("target", targets.TARGETS.values(), ids=list(targets.TARGETS))
def test_a_target_lists_the_vector_features_that_llvm_gives_its_cpu(target):
    cases = Cases(0)
    cases.output(cases.network.activation(cases.input((4,)), "abs"))
    bare = targets.Target(target.name, target.architecture, target.cpu)
    text = lf.emit(cases.network, "flow", bare, kernels=False)
    enabled = set(re.findall(r"\+([\w.-]+)", re.search(r'cpu_features = "(.*?)"', text)[1]))
    listed = {name for each in targets.TARGETS.values() for name in each.features}
    assert enabled & listed == set(target.features)
