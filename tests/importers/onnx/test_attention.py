"""Each operator for attention agrees with ONNX Runtime, and becomes one layer."""

import numpy as np
import pytest

import layerfold as lf
from tests.support.networks import assert_close
from tests.support.onnx import Graph, imported, layers, onnx_runtime

MICROSOFT = {"domain": "com.microsoft"}


def tables(count, pairs):
    angles = np.arange(count)[:, None] * 0.3 ** np.arange(pairs)
    return np.cos(angles), np.sin(angles)


@pytest.mark.parametrize("is_flat", [False, True])
@pytest.mark.parametrize("past", [0, 5])
def test_the_standards_attention(is_flat, past):
    graph = Graph(23)
    shapes = [(2, 3, h * 8) if is_flat else (2, h, 3, 8) for h in (4, 2, 2)]
    heads = {"q_num_heads": 4, "kv_num_heads": 2} if is_flat else {}
    mask = graph.noise(3, 3 + past) > -0.5
    mask[:, 0] = True
    operands = [*(graph.input(*x) for x in shapes), graph.input(data=mask)]
    operands += (graph.input(2, 2, past, 8) for _ in range(2) if past)
    outputs = graph.Attention(
        *operands, is_causal=1, softcap=3.0, outputs=3 if past else 1, **heads
    )
    assert layers(graph.check(outputs)).count("attention") == 1


def test_a_query_that_sees_no_key_gives_zeros():
    graph = Graph(23)
    mask = graph.input(data=np.array([[True, False], [False, False]]))
    y = graph.Attention(*(graph.input(1, 1, 2, 4) for _ in range(3)), mask)
    (ours,) = lf.Session(lf.compile(graph.check(y))).run(graph.feed)
    assert ours[0, 0].tolist() == [graph.feed["x3"][0, 0, 0].tolist(), [0] * 4]


def grouped_attention(graph, count, lengths, total, room, is_packed=False, **fields):
    batch = len(lengths)
    operands = [
        graph.input(batch, count, 16 * heads) for heads in ((8,) if is_packed else (4, 2, 2))
    ]
    operands += [""] * 2 * is_packed + [graph.input(batch, 2, room, 16) for _ in range(2)]
    operands += graph.input(data=np.int32(lengths) - 1), np.int32(total)
    operands += tables(12, 8) if fields.get("do_rotary") else ()
    fields |= {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    return graph.GroupQueryAttention(*operands, **fields, **MICROSOFT)


@pytest.mark.parametrize(
    ("count", "lengths", "total", "room", "fields"),
    [
        (5, [5, 5], 5, 0, {"do_rotary": 1, "is_packed": True}),
        (1, [7], 7, 6, {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.5}),
        (3, [9], 9, 6, {"local_window_size": 4, "softcap": 2.0}),
        (1, [7, 3], 7, 6, {"do_rotary": 1}),
        (1, [4, 6], 6, 11, {"local_window_size": 3}),
    ],
)
def test_grouped_heads_with_a_cache(count, lengths, total, room, fields):
    graph = Graph()
    outputs = grouped_attention(graph, count, lengths, total, room, **fields)
    assert layers(graph.check(outputs, compiled=room == 11)).count("attention") == 1


@pytest.mark.parametrize(
    ("lengths", "total", "cause"),
    [([13], 13, "context, which has 12 positions"), ([14], 13, "seqlens_k"), ([0], 5, "seqlens_k")],
)
def test_positions_that_cannot_be(lengths, total, cause):
    graph = Graph()
    network = imported(graph.model(grouped_attention(graph, 1, lengths, total, 12, do_rotary=1)))
    with pytest.raises(lf.InputError, match=cause):
        lf.evaluate(network, graph.feed)


def test_a_decoder_keeps_its_cache_and_survives_a_refused_call():
    graph = Graph()
    x, mask = graph.open(1, "new", 128), graph.open(1, "total", dtype="int64")
    pasts = [graph.open(1, 2, "past", "size") for _ in range(2)]
    last = graph.Cast(graph.Sub(graph.ReduceSum(mask, [1], keepdims=0), 1), to=6)
    total = graph.Cast(graph.Gather(graph.Shape(mask), 1), to=6)
    fields = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3, **MICROSOFT}
    y, *presents = graph.GroupQueryAttention(
        x, "", "", *pasts, last, total, *tables(40, 8), **fields
    )
    model = graph.model([y, *presents])
    session = lf.Session(lf.compile(model, feedback=dict(zip(presents, pasts, strict=True))))
    peer, caches = onnx_runtime(model), [np.zeros((1, 2, 0, 16), np.float32)] * 2

    def feed(count, total):
        return {x: graph.noise(1, count, 128), mask: np.ones((1, total), np.int64)}

    for count in 33, 1, 3, 1:
        held = caches[0].shape[2]
        with pytest.raises(lf.InputError, match="context, which has 40 positions"):
            session.run(feed(41, held + 41))
        with pytest.raises(lf.InputError, match="must follow all those in a cache"):
            session.run(feed(1, held + 2))
        given = feed(count, held + count)
        theirs, *caches = peer.run(None, given | dict(zip(pasts, caches, strict=True)))
        assert_close(session.run(given)[0], theirs)


@pytest.mark.parametrize(
    ("attributes", "missing"),
    [({"smooth_softmax": 1}, "with sinks"), ({"sliding_window_cache": 1}, "sliding_window_cache")],
)
def test_what_would_change_the_result_is_refused(attributes, missing):
    graph = Graph()
    with pytest.raises(lf.UnsupportedError, match=missing):
        imported(graph.model(grouped_attention(graph, 1, [1], 1, 0, **attributes)))


MASKS = {
    "none": None,
    "lengths": [4, 2],
    "keys": [[1, 1, 0, 1, 0], [0, 1, 1, 1, 1]],
    "pairs": np.tril(np.ones((2, 3, 5)), 1),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("is_causal", [0, 1])
def test_multi_head_attention(mask, is_causal):
    graph = Graph()
    operands = [*(graph.input(2, 3, n) for n in (16, 16, 16)), graph.noise(48)]
    operands.append("" if MASKS[mask] is None else graph.input(data=np.int32(MASKS[mask])))
    operands += graph.input(1, 2, 3, 5), graph.input(2, 2, 2, 8), graph.input(2, 2, 2, 8)
    fields = {"num_heads": 2, "unidirectional": is_causal, "outputs": 3}
    graph.check(graph.MultiHeadAttention(*operands, **fields, **MICROSOFT))


@pytest.mark.parametrize("mask", [*MASKS.values(), [4, 5, 0, 1]])
@pytest.mark.parametrize("is_causal", [0, 1])
def test_attention_with_its_projections(mask, is_causal):
    graph = Graph()
    operands = [graph.input(2, 3, 10), graph.noise(10, 48) / 3, graph.noise(48)]
    operands += "" if mask is None else graph.input(data=np.int32(mask)), graph.input(2, 2, 2, 2, 8)
    fields = {"num_heads": 2, "unidirectional": is_causal, "outputs": 2}
    graph.check(graph.Attention(*operands, **fields, **MICROSOFT))


@pytest.mark.parametrize("shape", [(2, 3, 32), (2, 2, 3, 16)])
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embeddings(shape, interleaved):
    graph = Graph(23)
    x, positions = graph.input(*shape), graph.input(data=np.int64([[0, 5, 2], [8, 1, 1]]))
    fields = {"interleaved": interleaved, "num_heads": 2, "rotary_embedding_dim": 8}
    outputs = [
        graph.RotaryEmbedding(x, *tables(9, 4), positions, **fields),
        graph.RotaryEmbedding(x, positions, *tables(9, 4), **fields, **MICROSOFT),
        graph.RotaryEmbedding(x, [4], *tables(9, 8), interleaved=interleaved, **MICROSOFT),
    ]
    assert layers(graph.check(outputs)).count("rotary_embedding") in (2, 3)


def test_the_other_operators_of_an_optimized_transformer():
    graph = Graph()
    x, skip, (gamma, beta, bias) = graph.input(2, 3, 8), graph.input(2, 3, 8), graph.noise(3, 8)
    outputs = []
    for add, more in (
        (graph.SkipLayerNormalization, [beta]),
        (graph.SkipSimplifiedLayerNormalization, []),
    ):
        y, _, _, total = add(x, skip, gamma, *more, bias, epsilon=0.1, outputs=4, **MICROSOFT)
        graph.nodes[-1].output[1:3] = "", ""
        outputs += y, total
    outputs += (add(x, bias, **MICROSOFT) for add in (graph.BiasGelu, graph.FastGelu))
    outputs.append(graph.QuickGelu(x, alpha=1.5, **MICROSOFT))
    ids = [graph.input(data=np.int32([[0, 2, 1], [1, 1, 0]])) for _ in range(2)]
    mask = graph.input(data=np.int32([[1, 1, 0], [1, 0, 0]]))
    embeddings = *graph.noise(3, 4, 8), gamma, beta, mask
    graph.check(
        [*outputs, *graph.EmbedLayerNormalization(*ids, *embeddings, outputs=3, **MICROSOFT)]
    )
