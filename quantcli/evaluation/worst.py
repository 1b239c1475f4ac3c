"""Keep the samples on which two models differ most, for --show-samples."""

from collections.abc import Sequence

import numpy as np

from quantcli.arrays import Batch
from quantcli.evaluation.tasks.evidence import image_input
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import ShownSample, View, picture


class WorstSamples:
    def __init__(self, count: int) -> None:
        self._count = count
        self._worst: list[tuple[tuple[float, float], ShownSample]] = []

    def add(self, task: Task, run: Run, scored: Scored, origins: Sequence[str]) -> None:
        if not self._count:
            return
        errors, totals = (a.reshape(len(a), -1).sum(1) for a in (scored.errors, scored.totals))
        noise = scored.noise / (scored.signal or 1)  # orders the samples whose answers are the same
        for sample, share in enumerate(errors / np.where(totals > 0, totals, 1)):
            if len(self._worst) < self._count or (share, noise) > self._worst[-1][0]:
                own_origin = len(origins) == len(errors)
                origin = origins[sample] if own_origin else f"{origins[0]}, sample {sample + 1}"
                with np.errstate(all="ignore"):
                    wanted, found = task.show(run, sample)
                given = View("") if wanted.image else _input(run.batch, sample)
                self._worst.append(((share, noise), ShownSample(origin, given, wanted, found)))
                self._worst.sort(key=lambda entry: entry[0], reverse=True)
                del self._worst[self._count :]

    def shown(self) -> list[ShownSample]:
        return [sample for _, sample in self._worst]


def _input(batch: Batch, sample: int) -> View:
    name = image_input(batch)
    return (
        View("", picture(batch[name][sample])) if name and sample < len(batch[name]) else View("")
    )
