"""Sharing a loss out from measured sums."""

import numpy as np
import pytest

from quantcli.search.attribution import attribute


def test_exact_probes_are_met():
    found = attribute(
        dict.fromkeys("abc", 1.0), [], {("a",): 8, ("b",): 1, ("a", "b", "c"): 11}, 1e-6
    )
    assert found == pytest.approx({"a": 8, "b": 1, "c": 2}, rel=1e-3)


def test_layers_that_no_probe_tells_apart_keep_the_ratio_of_their_own_noises():
    assert attribute({"a": 3e-9, "b": 1e-9}, [], {("a", "b"): 40}, 0.1) == pytest.approx(
        {"a": 30, "b": 10}, rel=1e-3
    )


def test_a_probe_says_something_of_its_family():
    found = attribute(dict.fromkeys("abcd", 1.0), ["ab", "cd"], {("a",): 100, ("c",): 1}, 0.01)
    assert found["a"] > found["b"] > 5 * found["d"]


def test_noisy_probes_give_better_shares_than_if_they_were_trusted():
    rng, errors = np.random.default_rng(0), []
    depths = [tuple(range(start, start + 8)) for start in range(0, 48, 8)]
    groups = depths + [tuple(range(role, 48, 4)) for role in range(4)]
    for _ in range(20):
        true = rng.lognormal(0, 0.7, 48)
        probes = {g: true[list(g)].sum() * rng.lognormal(0, 0.7) for g in groups}
        own = dict.fromkeys(range(48), 1.0)
        found = (list(attribute(own, groups, probes, v).values()) for v in (0.5, 1e-3))
        errors.append([np.var(np.log(np.divide(losses, true))) for losses in found])
    wary, trusting = np.mean(errors, 0)
    assert wary < trusting


def test_the_gains_are_the_most_probable_ones():
    """Two probes differ by 7 in their logarithms, with a variance of 2 x (1.5 + 1.5 + 0.5)."""
    measured = {("a",): np.exp(7), ("c",): 1}
    found = attribute(dict.fromkeys("abcd", 1.0), ["ab", "cd"], measured, 0.5)
    assert np.log(list(found.values())) == pytest.approx([6.5, 5, 0.5, 2], abs=1e-3)


def test_with_no_probe_or_no_loss_the_shares_stay_finite():
    assert attribute({"a": 3.0}, [], {}, 1) == {"a": 3.0}
    assert attribute({"a": 0.0, "b": 0.0}, [], {("a",): 0, ("b",): 1}, 1e-3)["a"] < 1e-20
