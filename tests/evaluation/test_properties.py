"""Whatever the layout, damage to any one part is never good, and faint noise always is."""

import zlib

import numpy as np
import pytest

from tests.evaluation.answers import criteria_for, evaluated
from tests.evaluation.layouts import ALL, MODELS, SAMPLES

DAMAGES = {
    "zeroed": lambda values, rng: 0 * values,
    "shifted": lambda values, rng: values - 3 * values.std() - np.abs(values).mean(),
    "scaled": lambda values, rng: values / 3,
    "shuffled": lambda values, rng: rng.permutation(values),
    "constant": lambda values, rng: values[:1] + 0 * values,
    "not a number": lambda values, rng: np.nan * values,
}


def made(make, seed):
    """The model has one more head, which no task knows."""
    rng = np.random.default_rng([seed, zlib.crc32(make.__name__.encode())])
    model = make(rng)
    model.outputs["extra"] = rng.normal(5, 0.01, (SAMPLES, 3)).astype(np.float32)
    last = model.options.pop("last", "Identity")
    lasts = dict.fromkeys(model.outputs, last) | {"extra": "Identity"}
    return model, criteria_for(model.inputs, model.outputs, lasts, **model.options), rng


def judge(model, criteria, found, show=0):
    return evaluated(criteria, [model.inputs], [model.outputs], [found], show)


def with_damage(model, name, index, kind, rng):
    found = model.outputs[name].copy()
    found[index] = DAMAGES[kind](found[index], rng)
    return model.outputs | {name: found}


def harmful_kinds(model, name, index):
    kinds = [kind for kind in DAMAGES if name == "extra" or kind not in model.harmless]
    values = model.outputs[name][index]
    # Where every sample has much the same values, another sample's are as good.
    if model.task == "detection" and name != "extra" and values.std(0).mean() < values.std() / 2:
        return [kind for kind in kinds if kind not in ("shuffled", "constant")]
    return kinds


@pytest.mark.parametrize("make", MODELS)
def test_faint_noise_is_good_and_the_parts_cover_every_channel(make, seed=0):
    model, criteria, rng = made(make, seed)
    found = dict(model.outputs)
    for name, wanted in model.outputs.items():
        if wanted.dtype.kind == "f":
            noise = 1e-3 * wanted.std(0) * rng.normal(size=wanted.shape)
            found[name] = np.float32(wanted + noise * (wanted % 1 != 0))
    evaluation = judge(model, criteria, found, show=1)
    task = evaluation.measured.task
    assert (task["name"], evaluation.measured.verdict) == (model.task, "good")
    assert task["samples"] == SAMPLES
    for name, wanted in model.outputs.items():
        channels = [part["channels"] for part in task["parts"] if part["output"] == name]
        if None not in channels:
            covered = sorted({channel for some in channels for channel in some})
            assert covered in [list(range(size)) for size in wanted.shape[1:]]
    (shown,) = evaluation.shown
    assert shown.wanted.text or shown.wanted.image


@pytest.mark.parametrize("make", MODELS)
def test_damage_to_one_part_is_never_good(make, seed=0, tries=1):
    model, criteria, rng = made(make, seed)
    for name, index in [*model.parts, ("extra", ALL)]:
        for kind in rng.permutation(harmful_kinds(model, name, index))[:tries]:
            found = with_damage(model, name, index, kind, rng)
            verdict = judge(model, criteria, found).measured.verdict
            assert verdict in ("degraded", "broken"), (name, index, kind)
