import numpy as np

from quantcli.algorithms.bias_correction import bias_shift
from quantcli.numerics.affine import Affine

EVEN_NUMBERS = Affine(scale=2, zero_point=0, dtype="uint8")  # from 0 to 510
PIECES = [(np.float32([[[1.25], [2]]]), np.float32([[[1], [2]]]))]


def test_the_shift_is_the_mean_that_was_lost():
    rows = np.float32([[[2, 2.5], [4, 6.5]]])
    # Float outputs 7.5 and 18; with the weight rounded 7 and 17; with the input too 6 and 16.
    assert bias_shift(rows, None, PIECES).tolist() == [0.75]
    assert bias_shift(rows, EVEN_NUMBERS, PIECES).tolist() == [1.75]


def test_a_clipped_outlier_does_not_move_the_other_rows():
    rows = np.float32([[[2, 2], [4, 9000], [6, -9]]])
    assert bias_shift(rows, EVEN_NUMBERS, PIECES).tolist() == [4 * 0.25]
