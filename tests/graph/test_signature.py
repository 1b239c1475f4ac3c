import numpy as np
import onnx_ir as ir
import pytest

from quantcli.graph.signature import Signature, input_ports, without_padding
from tests.graph.fused_decoder import HEAD_SIZE, fused_decoder

MASK = np.array([[1, 1, 0], [1, 0, 0]])


@pytest.mark.parametrize(
    ("batch", "wanted"),
    [
        ({"attention_mask": MASK}, MASK),
        ({"attention_mask": MASK, "input_ids": MASK[:, :2]}, MASK[:, 1:]),
        ({"attention_mask": np.ones((2, 3))}, None),
        ({"mask": MASK * -1e4}, None),
        ({"padding_mask": MASK}, None),
        ({"encoder_attention_mask": MASK, "input_ids": MASK}, None),
    ],
)
def test_which_input_is_a_mask(batch, wanted):
    np.testing.assert_array_equal(Signature().padding(batch).real("y"), wanted)


@pytest.mark.parametrize(
    "marks",
    [MASK[:, :, None], MASK[:, None, :, None], MASK.reshape(6, 1), MASK.T[:, :, None]],
    ids=["tokens", "heads", "flat", "sequence first"],
)
def test_only_real_positions_are_kept(marks):
    array = marks * np.ones(5)
    kept = without_padding(array, MASK == 1)
    assert (kept.ndim, kept.size, kept.min()) == (array.ndim, 15, 1)


def test_a_tensor_with_no_positions_is_kept_whole():
    assert without_padding(np.ones((2, 5)), MASK == 1).shape == (2, 5)


def caches_of(model):
    return [port for port in input_ports(ir.from_proto(model)) if port.role == "cache"]


def test_a_free_head_size_follows_from_attention():
    for port in caches_of(fused_decoder()):
        assert port.empty_cache(3).shape == (3, 1, 0, HEAD_SIZE)
        assert port.capacity is None


def test_a_sliding_window_has_a_fixed_size_and_never_fills():
    model = fused_decoder(attention=", local_window_size=8, sliding_window_cache=1")
    for port in caches_of(model):
        assert port.empty_cache(1).shape == (1, 1, 8, HEAD_SIZE)
        assert port.capacity is None


def test_a_cache_of_fixed_length_fills():
    assert [port.capacity for port in caches_of(fused_decoder(length=20))] == [20, 20]


def test_the_free_room_of_a_fixed_cache_is_not_taken_for_padding():
    batch = {"input_ids": np.array([[7, 8]]), "attention_mask": np.array([[1, 1, 1, 0, 0, 0]])}
    signature = Signature(ir.from_proto(fused_decoder(length=6)))
    assert signature.padding(batch).real("normed").tolist() == [[True, True]]
