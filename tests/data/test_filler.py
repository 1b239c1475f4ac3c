import numpy as np
import pytest

from quantcli.errors import InputError
from quantcli.runtimes.ort import OnnxRuntime
from tests.data.builders import graph, read

TABLE = np.ones((5, 2), np.float32)


def drawn(model, name, **options):
    """An input's values over many batches, each of which the runtime accepted."""
    session, batches = (
        OnnxRuntime("model", threads=1).open(model),
        read(None, model, random=30, **options),
    )
    for batch in batches:
        session.run(batch)
    return np.array([batch[name] for batch in batches])


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("y = Gather(table, i)", range(5)),
        ("y = Gather<axis=1>(table, i)", range(2)),
        ("a = Gather(table, i) b = Gather<axis=1>(table, i) y = Identity(a)", range(2)),
        ("j = Add(i, two) y = Gather(table, j)", range(3)),
        ("j = Sub(i, two) y = Gather(table, j)", range(2, 7)),
        ("j = Cast<to=6>(i) k = Transpose(j) y = Gather(table, k)", range(5)),
        ("b = Cast<to=9>(i) y = Cast<to=1>(b)", range(2)),
        ("d = Div(two, i) y = Cast<to=1>(d)", range(1, 11)),
        (
            "y = If(yes) <then_branch = a () => (float[?,?,?] p) { p = Gather(table, i) },"
            " else_branch = b () => (float[?,?,?] q) { q = Gather(table, i) }>",
            range(5),
        ),
    ],
)
def test_integers_cover_what_every_consumer_allows(body, values):
    text = f"g (int64[4,6] i) => (y) {{ {body} }}"
    model = graph(text, table=TABLE, two=np.int64(2), yes=np.array(True))
    assert set(drawn(model, "i").flat) == set(values)


def test_split_lengths_sum_to_the_axis():
    model = graph("g (float[n,2] x, int64[k] s) => (a, b, c) { a, b, c = Split(x, s) }")
    parts = drawn(model, "s", shape={"x": "11x2"})
    assert parts.shape == (30, 3)
    assert set(parts.sum(1)) == {11}


def test_recurrent_lengths_stay_within_the_sequence():
    text = "g (float[7,3,2] x, int32[3] s) => (y) { y = RNN<hidden_size=1>(x, w, r, , s) }"
    model = graph(text, w=np.ones((1, 1, 2), np.float32), r=np.ones((1, 1, 1), np.float32))
    assert set(drawn(model, "s").flat) == set(range(1, 8))


def test_a_shape_to_expand_to_always_broadcasts():
    model = graph("g (int64[2] s) => (y) { y = Expand(table, s) }", table=TABLE)
    assert set(drawn(model, "s").flat) == {1}


def test_a_logarithm_gets_positive_floats():
    assert drawn(graph("g (float[8] x) => (y) { y = Log(x) }"), "x").min() > 0


def test_masks_are_ones_then_padding():
    mask = read(None, "int64[8,20] attention_mask", random=1)[0]["attention_mask"]
    assert set(mask.flat) == {0, 1}
    assert mask[0].all()
    assert (np.diff(mask) <= 0).all()


@pytest.mark.parametrize("kind", ["float16", "double", "int8", "uint8", "int32", "bool", "string"])
def test_types(kind):
    values = drawn(graph(f"g ({kind}[n,9] x) => (y) {{ y = Identity(x) }}"), "x")
    assert values.dtype == {"string": "object"}.get(kind, kind)
    assert len(set(values.flat)) > 1


def test_the_seed_decides_the_values():
    first, again, other = (read(None, "float[9] x", random=1, seed=s)[0]["x"] for s in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_ranges_override():
    ranges = {"i": (20, 22), "x": (5, 6)}
    (batch,) = read(None, "int64[99] i, float[99] x", random=1, range=ranges)
    assert set(batch["i"]) == {20, 21, 22}
    assert 5 <= batch["x"].min() < batch["x"].max() <= 6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"range": {"z": (0, 1)}}, "no such input"),
        ({"range": {"x": (0, 300)}}, "the input is uint8"),
        ({"shape": {"x": "999999x999999"}}, "over the limit"),
    ],
)
def test_bad_settings(options, cause):
    with pytest.raises(InputError, match=cause):
        read(None, "uint8[a,b] x", random=1, **options)
