"""The float model answers a request, and the other model then follows that answer."""

from collections.abc import Sequence

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.pipeline.subjects.generation.decoder import Prefix
from quantcli.pipeline.subjects.generation.driver import Driver
from quantcli.pipeline.subjects.generation.speculation import speculated


class Leader:
    """A session whose run is a whole generation. It remembers the last.

    A `drafter` makes it faster, and changes none of its tokens.
    """

    def __init__(self, driver: Driver, drafter: Driver | None = None) -> None:
        self._driver = driver
        self._drafter = drafter
        self.prompt: Sequence[int] = ()
        self.answer: Sequence[int] = ()
        self.drafted_from: Prefix | None = None

    def run(self, feed: Batch) -> dict[str, Array]:
        if self._drafter:
            start = self.drafted_from = self._drafter.begin(feed)
            steps = list(speculated(self._driver, self._drafter, start))
        else:
            start = self._driver.begin(feed)
            steps = [(prefix.logits, token) for prefix, token in self._driver.generate(start)]
        self.prompt = start.tokens
        self.answer = [token for _, token in steps]
        return _outputs(steps)


class Follower:
    """It chooses a token after each prefix of the leader's answer, and writes its own text too."""

    def __init__(self, driver: Driver, leader: Leader) -> None:
        self._driver = driver
        self._leader = leader

    def run(self, feed: Batch) -> dict[str, Array]:
        driver = self._driver
        answer = self._leader.answer
        context, prompt = driver.read(feed)
        prefix = self._leader.drafted_from or driver.decoder.start(context, self._leader.prompt)
        fork: Prefix | None = None  # where its own text leaves the leader's
        if prompt != self._leader.prompt:  # it heard another language
            fork = driver.decoder.start(context, prompt)
        steps = []
        for token in answer:
            choice = driver.choose(prefix)
            steps.append((prefix.logits, choice))
            if fork is None and choice != token:
                fork = prefix
            if len(steps) < len(answer):
                prefix = driver.decoder.advance(prefix, token)
        own = [*fork.written, *(token for _, token in driver.generate(fork))] if fork else answer
        return _outputs(steps) | {"generated": np.array([own])}


def _outputs(steps: Sequence[tuple[Array, int]]) -> dict[str, Array]:
    logits, tokens = zip(*steps, strict=True)
    return {"logits": np.array([logits]), "tokens": np.array([tokens])}
