import numpy as np
import pytest

from quantcli.graph.signature import Signature, without_padding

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
