"""No schedule changes an answer, and one that cannot be followed is refused by its layer's name."""

import json

import numpy as np
import pytest

import layerfold as lf
from layerfold.compiler import timing
from layerfold.lowering.cpu import work
from layerfold.lowering.emit import dispatch
from tests.support import layers, open as opened, shaders, transformers
from tests.support.machine import ARM_CORES, needs_cpu, run_on_arm
from tests.support.networks import DTYPES, Cases, small_classifier

seeds = pytest.mark.parametrize("seed", range(4))
PADDED = (1, 1), (1, 1)


def random_schedule(cases, *target, **options):
    """Choice by choice, since each has the alternatives that the earlier ones leave it."""
    fixed = {}
    while True:
        plans = lf.plans(cases.network, *target, schedule=lf.Schedule(fixed).lenient(), **options)
        left = {
            name: choice
            for name, plan in plans.items()
            if (choice := next((x for x in plan.choices if x not in fixed.get(name, ())), None))
        }
        if not left:
            return {name: plan.choices for name, plan in plans.items()}
        for name, choice in left.items():
            values = plans[name].alternatives[choice]
            is_kept = choice in ("kernel", "post_ops") and cases.integer(0, 2)
            fixed.setdefault(name, {})[choice] = values[0] if is_kept else cases.pick(*values)


def with_images(cases):
    """Layers that can be fused depth first, and ones that Winograd's algorithm can take."""
    network, x = cases.network, cases.input((1, cases.integer(5, 15), cases.integer(12, 21), 16))
    for size, channels in (3, cases.pick(16, 24)), (0, 0), (1, 40), (0, 0), (3, 9):
        kind = network.convolution2d if size else network.depthwise_convolution2d
        shape, axis = (
            ((channels, size, size, x.shape[3]), 0) if size else ((1, 3, 3, x.shape[3]), 3)
        )
        same = {"quantization": cases.quantization()}
        x = kind(x, cases.weights(shape, axis), padding=[(shape[1] // 2,) * 2] * 2, **same)
        x = network.activation(x, "relu", **same)
    cases.output(x)
    return cases


@pytest.fixture
def sharing(monkeypatch):
    monkeypatch.setattr(work, "_WORTH_THREADS", 0)
    monkeypatch.setattr(dispatch, "_LEAST_WORK_PER_GROUP", 1)


@seeds
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("target", ["host", "x86-64-v3", *ARM_CORES, "vulkan"])
@pytest.mark.sampled(4)
@pytest.mark.usefixtures("sharing")
def test_random_schedules(seed, dtype, target, tmp_path):
    cases = with_images(layers.add_layers(Cases([seed, *f"{dtype}{target}".encode()], dtype), 1))
    options = {"threads": cases.pick(1, 3)}
    options["schedule"] = random_schedule(cases, target, **options)
    if target in ARM_CORES:
        cases.check(run_on_arm(cases.network, cases.inputs, target, tmp_path, **options))
    elif target == "vulkan":
        cases.check(shaders.results(cases, target, tmp_path, **options))
    else:
        needs_cpu(target)
        cases.check(cases.compiled(target, **options))


@seeds
@pytest.mark.parametrize("target", ["host", "vulkan"])
@pytest.mark.sampled(1)
def test_random_schedules_of_transformers(seed, target, tmp_path):
    cases = Cases([seed, *target.encode()])
    transformers.add_attention(cases)
    transformers.add_blockwise_product(cases)
    x = cases.input((2, 19, 70))
    cases.output(cases.network.softmax(x @ cases.input((2, 70, 37))))
    cases.output(cases.network.mean(cases.input((3, 5000, 6)), (1,)))
    schedule = random_schedule(cases, target)
    if target == "vulkan":
        cases.check(shaders.results(cases, target, tmp_path, schedule=schedule))
    else:
        cases.check(cases.compiled(schedule=schedule))


@seeds
@pytest.mark.parametrize("dtype", DTYPES[::2])
@pytest.mark.sampled(1)
def test_random_schedules_with_open_sizes(seed, dtype):
    cases = opened.add_chains(layers.add_layers(opened.OpenCases(seed, dtype), 1), 1)
    session = opened.session(cases.network, schedule=random_schedule(cases))
    for sizes in (1, 3, 17), (2, 9, 40):
        cases.check_at(sizes, session.run)


@pytest.fixture
def network():
    cases = Cases(0)
    made, x = cases.network, cases.input((1, 20, 20, 32))
    for _ in range(2):
        x = made.convolution2d(x, cases.weights((32, 3, 3, 32), 0), padding=PADDED, name="conv")
    cases.output(made.activation(x, "relu", name="relu"))
    return made


def test_plans_list_each_choice_and_follow_a_schedule(network):
    plans = lf.plans(network, "x86-64-v3")
    assert list(plans) == ["conv", "conv#2"]
    assert plans["conv"].alternatives["kernel"] == ["winograd", "gemm", "portable"]
    assert plans["conv#2"].layers == ("conv", "relu")
    assert not any(each.overrides for each in plans.values())
    assert plans["conv"].alternatives["winograd"] == [2]
    assert set(lf.plans(network, fast_math=True)["conv"].alternatives["winograd"]) == {2, 4}
    schedule = {"conv#2": {"kernel": "gemm", "tile": (3, 16), "post_ops": False, "cache_block": 7}}
    changed = lf.plans(network, "x86-64-v3", schedule=schedule)
    assert changed["conv#2"].overrides == schedule["conv#2"] | {"tile": "3x16"}
    assert (changed["conv"], changed["relu"].choices["kernel"]) == (plans["conv"], "elementwise")


def test_each_choice_changes_the_code(network):
    for target, start in ("x86-64-v3", {"kernel": "gemm"}), ("vulkan", {}):
        texts, plan = {}, lf.plans(network, target, 2, schedule={"conv#2": start})["conv#2"]
        changes = [
            {},
            *({k: x} for k, xs in plan.alternatives.items() for x in xs if x != plan.choices[k]),
        ]
        for change in {next(iter(each), ""): each for each in reversed(changes)}.values():
            text = lf.emit(
                network, "lowered", target, 2, elide=True, schedule={"conv#2": start | change}
            )
            assert texts.setdefault(text, change) == change


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"cnov": {}}, 'unknown layer "cnov"'),
        ({"conv": {"tile": "99x8"}}, 'layer "conv": its tile cannot be "99x8"; choose from "'),
        ({"conv": {"tyle": "4x8"}}, 'layer "conv".*unknown choice "tyle"; did you mean "tile"'),
        ({"conv": {"cache_block": 2}}, 'layer "conv".*unknown choice "cache_block"'),
        ({"conv": {"kernel": "gemm", "cache_block": 0}}, "its cache_block cannot be 0"),
        ({"conv": {"kernel": "gemm", "cache_block": True}}, "its cache_block cannot be true"),
        ({"conv": {"winograd": 4}}, "its winograd cannot be 4"),
        ({"conv#2": {"post_ops": 0}}, "its post_ops cannot be 0"),
        ({"conv": {"layer": "pooling2d"}}, 'layer "conv": it was made for pooling2d, but the'),
        ({"relu": {"kernel": "portable"}}, '"relu" is a post-op of "conv#2"'),
        ({"conv": {"tile": 1.5}}, 'layer "conv": "tile" must be a word'),
        ({"conv": "6x8"}, "a dict of choices"),
        ([], "a schedule is a JSON file, or a dict"),
    ],
)
def test_refusals(network, schedule, message):
    for function in lf.plans, lf.compile:
        with pytest.raises(lf.ScheduleError, match=message):
            function(network, "x86-64-v3", schedule=schedule)


def test_a_target_for_several_cores_has_no_one_schedule():
    network = small_classifier().network
    with pytest.raises(lf.ScheduleError, match="several cores"):
        lf.compile(network, "armv8", schedule={next(iter(lf.plans(network))): {}})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_in_the_cache_key_and_in_the_recipe(network, encoding, tmp_path):
    path, layers = tmp_path / "s.json", {"conv": {"kernel": "gemm"}}
    path.write_text(json.dumps({"layers": layers}, indent=1).replace("\n", "\r\n"), encoding)
    plain, changed = (lf.compile(network, schedule=x, profile=True) for x in (None, path))
    assert [x.dispatches[0].kernel for x in (plain, changed)] == ["winograd", "gemm"]
    assert (plain.recipe["schedule"], changed.recipe["schedule"]) == ({}, layers)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"layers": {"conv": {}, "conv": {}}}', 'has "conv" twice'),
        ('{"layers": {},}', "not JSON"),
        ('{"conv": {}}', "a schedule is"),
        ('{"format": 2, "layers": {}}', "upgrade"),
        ("[" * 100_000, "not JSON"),
    ],
    ids=range(5),
)
def test_damaged_files(text, message, tmp_path):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(lf.FileError, match=f"s.json: .*{message}"):
        lf.Schedule.load(tmp_path / "s.json")


def test_a_layer_is_timed_with_its_weights_and_its_kernel(network):
    step = lf.time_layer(network, "relu", schedule={"conv#2": {"kernel": "gemm"}})
    assert (step.kernel, step.layers) == ("gemm", ("conv", "relu"))
    assert step.multiply_adds == 20 * 20 * 32 * 32 * 9
    assert step.microseconds > 0
    with pytest.raises(lf.InputError, match='unknown layer "rulu"; did you mean "relu"'):
        lf.time_layer(network, "rulu")


def test_a_conversion_leaves_a_layer_its_name():
    cases = Cases(0)
    x, weights = cases.input((1, 12, 12, 8)), cases.weights((8, 1, 1, 8), 0)
    cases.output(cases.network.convolution2d(x, weights, name="conv"))
    plans = lf.plans(cases.network, "mali-g610", float16=True)
    assert [(name, x.choices["kernel"]) for name, x in plans.items()] == [
        ("conv#2", "elementwise"),
        ("conv", "gemm"),
    ]


def test_a_layer_with_no_kernel_is_timed_whole(monkeypatch):
    cases = Cases(0)
    x = cases.input((1, 5))
    cases.output(cases.network.l2_normalization(x, name="norm"))
    timed = []
    monkeypatch.setattr(
        timing, "profile", lambda model, *_, **__: timed.extend(lf.Session(model).run(cases.inputs))
    )
    with pytest.raises(lf.InputError, match="no dispatch"):
        lf.time_layer(cases.network, "norm")
    cases.check(timed)


def test_a_part_of_a_name_finds_the_layers_that_have_it():
    cases = Cases(0)
    x = cases.input((3, 16))
    for name in "model/dense/MatMul;model/dense/BiasAdd", "model/head/MatMul;model/head/BiasAdd":
        x = cases.network.fully_connected(x, cases.weights((16, 16), 0), name=name)
    cases.output(x)
    with pytest.raises(lf.InputError, match=f"choose from {name}$"):
        lf.time_layer(cases.network, "head")


def test_numpy_integers_are_whole_numbers():
    given = {"conv": {"tile": tuple(np.array([6, 32])), "batch": np.int64(4), "fuse": True}}
    assert json.dumps(lf.Schedule(given).layers["conv"]) == (
        '{"tile": "6x32", "batch": 4, "fuse": true}'
    )


def test_layers_are_extracted_with_or_without_their_constants(network):
    conv = next(op for op in network if op.name == "conv")
    whole, x = network.extract([conv], with_constants=True), np.ones(conv.input.shape, np.float32)
    assert (len(whole.inputs), len(whole.outputs)) == (1, 1)
    apart = lf.evaluate(network.extract([conv]), [x, conv.weights.producer.value])
    np.testing.assert_array_equal(lf.evaluate(whole, [x]), apart)
