"""Generation, end to end: the same token given the same prefix, and the text's error rate.

Both models' outputs hold `logits` and `tokens` for each step along the float model's text. The
other's also hold `generated`, the tokens that it writes when it is left to itself.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from quantcli.evaluation.tasks.ctc import error_percent
from quantcli.evaluation.tasks.logits import logit_noise
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View, with_changes


@dataclass(frozen=True)
class Generation(Task):
    decode: Callable[[Sequence[int]], str]

    name = "generation"
    measure = "same token, given the same prefix"
    good = 90
    broken = 70
    least_samples = 4
    samples_wanted = 32

    def score(self, run: Run) -> Scored:
        wanted, found = run.pair("tokens")
        ours, theirs = run.pair("logits")
        noise, signal = logit_noise(ours[0], theirs[0], temperature=1)
        texts = tuple(view.text for view in self.show(run, 0))
        return Scored((wanted != found).sum(1), np.array([wanted.size]), noise, signal, texts)

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        pairs = [(_words(batch.kept[0]), _words(batch.kept[1])) for batch in scored]
        details = {"percent of texts the same": 100 * fmean(a == b for a, b in pairs)}
        if (rate := error_percent(pairs)) is not None:
            details["word error rate against float"] = rate
        return details

    def against(self, scored: Sequence[Scored], truths: Sequence[str]) -> dict[str, float]:
        """Each model's word error rate on the true texts."""
        details = {}
        for side, name in enumerate(("of the float model", "against the labels")):
            texts = (_words(batch.kept[side]) for batch in scored)
            pairs = list(zip(map(_words, truths), texts, strict=True))
            details[f"word error rate {name}"] = error_percent(pairs) or 0
        return details

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        wanted = self.decode(run.wanted["tokens"][sample].tolist())
        found = self.decode(run.found["generated"][sample].tolist())
        return with_changes(wanted, found)


@dataclass(frozen=True)
class Transcription(Generation):
    """Speech or an image has one right text, so a changed token is an error and not a rewording."""

    good = 97
    broken = 90


def _words(text: str) -> list[str]:
    """Without letter case and punctuation."""
    return re.findall(r"[\w']+", text.casefold())
