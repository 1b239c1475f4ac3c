import numpy as np

from quantcli.algorithms.bias_correction import bias_shift


def test_the_shift_is_the_mean_that_was_lost():
    rows, seen = np.float32([[[1, 2], [3, 6]]]), np.float32([[[1, 2], [3, 4]]])
    weight, rounded = np.float32([[[1.25], [2]]]), np.float32([[[1], [2]]])
    # Float outputs 5.25 and 15.75; quantized ones 5 and 11.
    assert bias_shift(rows, seen, [(weight, rounded)]).tolist() == [2.5]
