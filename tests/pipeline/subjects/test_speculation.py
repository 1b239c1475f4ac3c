import weakref

import numpy as np
import pytest

from quantcli.config import Config
from quantcli.pipeline.subjects import open_subjects
from quantcli.pipeline.subjects.generation import speculation
from quantcli.pipeline.subjects.generation.decoder import Decoder
from quantcli.pipeline.subjects.generation.speculation import speculated
from tests.pipeline.subjects.builders import HEAD, PROMPTS, answer, export, prompts


class Counted:
    def __init__(self, session, runs, *, pruned):
        self.session = session
        self.runs = runs
        self.pruned = pruned

    def run(self, feed):
        self.runs.append(None)
        outputs = self.session.run(feed)
        return outputs | {"logits": outputs["logits"][:, -1:]} if self.pruned else outputs


def drafted(tmp_path, head, *, pruned=False):
    """The slow model's answers, and how often it ran. Its logits are checked on the way."""
    (own,) = open_subjects(export(tmp_path / "slow", "alone"), Config())
    (other,) = open_subjects(export(tmp_path / "quick", "alone", head=head), Config())
    runs = []
    plain = own.driver(own.open_float)
    slow = own.driver(lambda source: Counted(own.open_float(source), runs, pruned=pruned))
    quick = other.driver(other.open_float)
    answers = []
    for request in own.read_to_calibrate(prompts(tmp_path)):
        logits, tokens = zip(*speculated(slow, quick, quick.begin(request)), strict=True)
        wanted = [prefix.logits for prefix, _ in plain.generate(plain.begin(request))]
        np.testing.assert_allclose(logits, wanted, atol=1e-4)
        answers.append(list(tokens))
    return answers, len(runs)


WANTED = [answer(prompt, encoded=False) for prompt in PROMPTS]


def test_a_faithful_drafter_leaves_one_run_a_request(tmp_path):
    assert drafted(tmp_path, HEAD) == (WANTED, len(PROMPTS))


@pytest.mark.parametrize("tokens_for_a_step", [1, 64])
@pytest.mark.parametrize("noise", [0.3, 1, 10])
def test_a_wrong_draft_changes_no_token(tmp_path, monkeypatch, noise, tokens_for_a_step):
    monkeypatch.setattr(speculation, "_TOKENS_FOR_A_STEP", tokens_for_a_step)
    errors = noise * HEAD.std() * np.random.default_rng(0).normal(size=HEAD.shape)
    answers, runs = drafted(tmp_path, np.float32(HEAD + errors))
    assert answers == WANTED and runs > len(PROMPTS)


def test_a_head_that_scores_the_last_token_alone_goes_step_by_step(tmp_path):
    assert drafted(tmp_path, HEAD, pruned=True)[0] == WANTED


def test_a_draft_does_not_keep_a_cache_for_each_of_its_tokens(tmp_path, monkeypatch):
    made = []
    alive = []
    advance = Decoder.advance

    def watched(decoder, prefix, token):
        alive.append(sum(earlier() is not None for earlier in made))
        advanced = advance(decoder, prefix, token)
        made.append(weakref.ref(advanced))
        return advanced

    (subject,) = open_subjects(export(tmp_path / "model", "alone"), Config())
    driver = subject.driver(subject.open_float)
    starts = [driver.begin(request) for request in subject.read_to_calibrate(prompts(tmp_path))]
    monkeypatch.setattr(Decoder, "advance", watched)
    longest = max(len(list(speculated(driver, driver, start))) for start in starts)
    assert longest > 4
    assert max(alive) == 1
