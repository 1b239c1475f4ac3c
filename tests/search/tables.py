"""Small tables and judgements, written by hand or drawn from a seed."""

import numpy as np

from quantcli import Config
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.search.goal import Goal
from quantcli.search.judge import Judgement
from quantcli.search.table import Option, Table


def table_of(*rows, loss=1.0, bytes=1000.0, times=(100.0,)):
    """A row lists (loss removed, bytes added, time added on each CPU...) for one layer."""

    def options(number, row):
        yield Option({}, 0, 0, [0] * len(times))
        for rung, (removed, size, *added) in enumerate(row):
            yield Option({f"layer{number}": f"format{rung}"}, -removed, size, added)

    return Table(loss, bytes, list(times), [list(options(*row)) for row in enumerate(rows)])


def random_table(seed, rows=5):
    """Losses and prices differ widely from layer to layer, as those of real models do."""
    rng = np.random.default_rng(seed)
    ladders = []
    for share in rng.dirichlet([0.5] * rows) * 0.97:
        removed = share * np.sort(rng.uniform(0, 1, 3))
        size = rng.lognormal(3.5, 1) * np.array([0, 0, 1])
        time = rng.lognormal(1.5, 1) * np.array([rng.uniform(0, 0.4), 1, 1])
        ladders.append(zip(removed, size, time, time * rng.uniform(0.7, 2), strict=True))
    return table_of(*ladders, times=(100.0, 100.0))


class Scores(Tensor):
    """Its errors are its loss, in percent."""

    good = 99.0
    broken = 90.0
    linear = True


def goal_of(task=None, **settings):
    config = Config(**settings)
    return Goal(config, config, task or Scores((), ""))


def judged(loss, score=None, noises=None, sound=True, **quality):
    score = 100 - loss if score is None and loss is not None else score
    quality = {"sqnr": None, "agreement": None} | quality
    return Judgement(quality, loss, score, sound, [loss] * 4 if noises is None else noises)
