import weakref

import numpy as np
import pytest

from quantcli.graph.load import load_model
from quantcli.graph.segments import split
from quantcli.graph.storage import FileTensor, scratch
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.blockwise import BlockwiseSession
from tests.graphs import build, saved, session
from tests.pipeline.large import BLOCK_BYTES, count_as_large, decoder, prompts

RUNTIME = OnnxRuntime("model", threads=1)


@pytest.fixture(autouse=True)
def large(monkeypatch):
    count_as_large(monkeypatch)


@pytest.mark.parametrize("tied_as", ["head", "table"])
def test_it_gives_the_whole_models_outputs_and_copies_no_weight(tied_as):
    proto = decoder(tied_as)
    before = set(scratch().path.iterdir())
    opened = RUNTIME.open(load_model(saved(proto)).model)
    for batch in prompts(2):
        (wanted,) = session(proto).run(None, batch)
        np.testing.assert_allclose(opened.run(batch)["logits"], wanted, atol=1e-4)
    assert isinstance(opened, BlockwiseSession)
    assert set(scratch().path.iterdir()) <= before


def test_no_more_than_a_block_of_weights_is_in_memory_at_once(monkeypatch):
    alive = []
    peaks = []

    def counted(tensor, read):
        array = read(tensor)
        alive.append(weakref.ref(array))
        peaks.append(sum(ref().nbytes for ref in alive if ref() is not None))
        return array

    for kind in (FileTensor, *FileTensor.__subclasses__()):
        monkeypatch.setattr(kind, "mapped", lambda x, read=kind.mapped: counted(x, read))
    RUNTIME.open(load_model(saved(decoder())).model).run(prompts(1)[0])
    assert max(peaks) == BLOCK_BYTES


def test_a_large_models_segments_hold_no_weights_but_a_small_model_does():
    model = load_model(saved(decoder())).model
    segments = split(model, [node.op_type == "MatMul" for node in model.graph], 3)
    segments[1].type_inputs(dict.fromkeys(segments[1].inputs, np.float32(0)))
    assert isinstance(RUNTIME.open(segments[1].model), BlockwiseSession)
    small = build("(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=(64, 64))
    assert not isinstance(RUNTIME.open(load_model(saved(small)).model), BlockwiseSession)


def test_functions_branches_and_ports_that_are_passed_on_survive_the_cuts():
    proto = build(
        """(float[n,400] x, bool flag) => (float[n,400] y, float[n,400] x, float[1] c) {
            a = local.Twice(x) b = MatMul(a, w1) d = MatMul(b, w2)
            y = If(flag) <
                then_branch = yes () => (float[n,400] p) { p = Add(d, a) },
                else_branch = no () => (float[n,400] q) { q = MatMul(b, w1) }>
        }
        <domain: "local", opset_import: ["": 17]> Twice (i) => (o) { o = Add(i, i) }""",
        w1=(400, 400),
        w2=(400, 400),
        c=(1,),
    )
    opened = RUNTIME.open(load_model(saved(proto)).model)
    for flag in (True, False):
        batch = {"x": np.ones((2, 400), np.float32), "flag": np.array(flag)}
        wanted = session(proto).run(None, batch)
        for found, expected in zip(opened.run(batch).values(), wanted, strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_estimate_is_the_sum_of_the_blocks_times(monkeypatch):
    """Each reading of this clock is a second after the last."""
    opened = RUNTIME.open(load_model(saved(decoder())).model)
    ticks = iter(range(10_000))
    monkeypatch.setattr("quantcli.runtimes.ort.blockwise.time.perf_counter", lambda: next(ticks))
    # Four slices of the table, four feed-forward blocks, and four slices of the head.
    assert opened.estimated_ms(prompts(2)) == [12_000, 12_000]
