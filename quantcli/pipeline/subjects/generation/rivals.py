"""The float model answers a request, and the other model then follows that answer."""

from collections.abc import Sequence

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.pipeline.subjects.generation.decoder import Prefix
from quantcli.pipeline.subjects.generation.driver import Driver


class Leader:
    """A session whose run is a whole generation. It remembers the last."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.prompt: Sequence[int] = ()
        self.answer: Sequence[int] = ()

    def run(self, feed: Batch) -> dict[str, Array]:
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
        prefix = driver.decoder.start(context, self._leader.prompt)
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
