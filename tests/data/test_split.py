import numpy as np
import pytest

from quantcli.data.split import DataSplit


def share_out(numbers, limit=1e9, samples=16):
    data_split, buffer = DataSplit(samples, limit), np.zeros(4096, np.float32)

    def batches():
        for number in numbers:
            buffer[:] = number  # as a loader that fills one array again
            yield {"x": buffer}

    calibrated = [int(item.batch["x"][0]) for item in data_split.calibration_batches(batches())]
    aside, kept = (
        [int(s.batch.load()["x"][0]) for s in part]
        for part in (data_split.set_aside, data_split.kept)
    )
    return sorted(calibrated), aside, kept


@pytest.mark.parametrize(("total", "aside"), [(1, 0), (4, 0), (5, 1), (39, 9), (200, 16)])
def test_every_batch_either_calibrates_or_is_set_aside(total, aside):
    calibrated, held, kept = share_out(range(total))
    assert len(held) == aside
    assert sorted(calibrated + held) == list(range(total))
    assert set(kept) <= set(calibrated) and len(kept) == min(len(calibrated), 128)


def test_the_shares_do_not_depend_on_order():
    shuffled = np.random.default_rng(0).permutation(60)
    assert share_out(shuffled, 10 * 16384) == share_out(range(60), 10 * 16384)


def test_kept_batches_stay_under_the_limit():
    assert len(share_out(range(60), 10.5 * 16384)[2]) == 10


def test_nothing_is_set_aside_when_the_verdict_has_its_own_data():
    assert share_out(range(20), samples=0)[:2] == (list(range(20)), [])


def test_the_digest_follows_every_batch():
    def digest(numbers):
        data_split = DataSplit(4, 0)
        list(data_split.passing({"x": np.array([number])} for number in numbers))
        return data_split.digest

    changed = [digest([*range(place), -1, *range(place + 1, 30)]) for place in range(30)]
    assert digest(range(30)) == digest(range(30)) not in changed
