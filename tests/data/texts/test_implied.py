import numpy as np
import pytest

from quantcli.data.texts.implied import implied_input, is_implied
from quantcli.graph.signature import Port

INT = np.dtype(np.int64)
THREE_TOKENS = np.ones((1, 3), bool)


@pytest.mark.parametrize(
    ("port", "wanted"),
    [
        (Port("num_logits_to_keep", INT, ()), 0),
        (Port("attention_mask", INT, (1, 5)), [[1, 1, 1, 0, 0]]),
        (Port("position_ids", INT, (3, "n", "t")), [[[2]], [[2]], [[2]]]),
        (Port("cache_position", INT, ("t",)), [2]),
        (Port("past_seq_len", INT, (1, 1), shown_role="last_position"), [[2]]),
        (Port("total_seq_len", INT, (1,), shown_role="total_length"), [3]),
        (Port("past_conv.0", np.dtype(np.float32), ("batch", 1, 2)), [[[0, 0]]]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_inputs_for_the_third_token(port, wanted):
    assert is_implied(port)
    assert implied_input(port, THREE_TOKENS, new=1).tolist() == wanted
