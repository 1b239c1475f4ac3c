import json

import numpy as np
import pytest
from scipy.special import log_softmax

from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.error import Comparison
from quantcli.evaluation.tasks.language_model import NextToken

RNG = np.random.default_rng(0)
IDS = RNG.integers(0, 200, (3, 120))
MASK = np.arange(120) < np.array([[120], [50], [7]])
LOGITS = RNG.normal(size=(3, 120, 300)).astype(np.float32) * 3


def language_model(wanted, found, ids=IDS):
    comparison = Comparison(Criteria(NextToken(("logits",), "")))
    batch = {"input_ids": ids, "attention_mask": MASK.astype(np.int64)}
    comparison.add(batch, {"logits": wanted}, {"logits": found})
    json.dumps(comparison.quality(), allow_nan=False)
    return comparison.quality().get("language_model")


def test_figures_leave_padding_out():
    found = LOGITS + RNG.normal(size=LOGITS.shape).astype(np.float32)
    p, q = (log_softmax(x.astype(float), -1)[:, :-1][MASK[:, 1:]] for x in (LOGITS, found))
    whole_p, whole_q = (log_softmax(x.astype(float), -1)[MASK] for x in (LOGITS, found))
    targets = np.arange(len(p)), IDS[:, 1:][MASK[:, 1:]]
    assert language_model(LOGITS, found) == pytest.approx(
        {
            "reference_perplexity": np.exp(-p[targets].mean()),
            "perplexity": np.exp(-q[targets].mean()),
            "kl_divergence": (np.exp(whole_p) * (whole_p - whole_q)).sum(-1).mean(),
            "tokens": 119 + 49 + 6,
        },
        rel=1e-4,
    )


def test_banned_tokens_are_harmless_and_nan_is_ruin():
    banned = LOGITS.copy()
    banned[..., -1] = -np.inf
    assert language_model(banned, banned)["kl_divergence"] == pytest.approx(0, abs=1e-6)
    assert language_model(LOGITS, LOGITS * np.nan)["perplexity"] > 1e30


def test_other_models_get_none():
    echo = LOGITS + 50 * np.eye(300, dtype=np.float32)[IDS]
    assert language_model(echo, echo) is None
    assert language_model(LOGITS, LOGITS, ids=IDS + 300) is None
