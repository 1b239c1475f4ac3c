from types import SimpleNamespace

import numpy as np
import pytest

from quantcli.evaluation import latency


@pytest.fixture
def clock(monkeypatch):
    """A clock that only the sessions move, each by its cost times the batch's size."""
    clock = SimpleNamespace(now=0, order=[])
    clock.perf_counter_ns = lambda: clock.now
    clock.perf_counter = lambda: clock.now / 1e9

    def session(ms):
        def run(batch):
            cold = ms not in clock.order
            clock.now += int(ms * batch["size"] * 1e6) * (50 if cold else 1)
            clock.order.append(ms)

        return SimpleNamespace(run=run)

    clock.session = session
    monkeypatch.setattr(latency, "time", clock)
    return clock


@pytest.mark.parametrize(("ms", "runs"), [(1000, 9), (25, 10), (0.5, 200)])
def test_cheaper_models_get_more_pairs_and_the_first_is_not_counted(clock, ms, runs):
    speed = latency.measure_speed(clock.session(3 * ms), clock.session(ms), [{"size": 1}])
    assert speed == {
        "speedup": 3,
        "reference_ms": 3 * ms,
        "ms": ms,
        "runs": runs,
        "low": 3,
        "high": 3,
    }


def test_the_two_times_give_the_speedup(monkeypatch):
    times = np.array([[10.0, 5], [18, 6], [30, 20]])  # the medians are 18 and 6, the ratios' is 2
    monkeypatch.setattr(latency, "time_runs", lambda *_, **__: times)
    speed = latency.measure_speed(None, None, [])
    assert (speed["reference_ms"], speed["ms"], speed["speedup"]) == (18, 9, 2)


def test_sessions_take_turns_on_the_same_batch(clock):
    sessions = [clock.session(2), clock.session(1)]
    times = latency.time_runs(sessions, [{"size": 1}, {"size": 10}], 1, 3, 3, 0)
    assert times.tolist() == [[2, 1], [20, 10], [2, 1]]
    assert clock.order[2:] == [2, 1, 1, 2, 2, 1]


def test_spread_is_noise_and_not_batch_size():
    assert latency.spread(np.array([1.0, 10.0] * 4), batches=2) == 0
    assert latency.spread(np.array([8.0, 9, 10, 11, 12]), batches=1) == pytest.approx(0.2)


@pytest.mark.parametrize(("count", "wanted"), [(9, (2, 8)), (20, (6, 15)), (100, (40, 61))])
def test_the_medians_interval_has_the_tabled_ranks(count, wanted):
    assert latency.median_interval(np.arange(count, 0, -1)) == wanted
