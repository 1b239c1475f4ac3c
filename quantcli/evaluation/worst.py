"""Keep the samples on which two models differ most, for --show-samples."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.scorers import Scorer
from quantcli.evaluation.tasks.evidence import image_input
from quantcli.evaluation.tasks.task import Run
from quantcli.evaluation.views import ShownSample, View, picture, spelled


class WorstSamples:
    """For each scorer, since which of them decides the verdict is known only at the end."""

    def __init__(self, count: int, criteria: Criteria) -> None:
        self._count = count
        self._criteria = criteria
        self._worst: defaultdict[Scorer, list[tuple[float, ShownSample]]] = defaultdict(list)

    def add(self, scorer: Scorer, run: Run, badness: Array, origins: Sequence[str]) -> None:
        """`origins` has one for each of the run's samples."""
        worst = self._worst[scorer]
        for sample in np.argsort(-badness, kind="stable")[: self._count].tolist():
            if len(worst) == self._count and badness[sample] <= worst[-1][0]:
                break
            with np.errstate(all="ignore"):
                wanted, found = scorer.show(run, sample)
            is_in_answer = wanted.image or any(mark.label for mark in [*wanted.marks, *found.marks])
            given = View("") if is_in_answer else self._input(run, sample)
            origin = origins[min(sample, len(origins) - 1)]
            worst.append((badness[sample], ShownSample(origin, given, wanted, found)))
            worst.sort(key=lambda entry: entry[0], reverse=True)
            del worst[self._count :]

    def shown(self, scorer: Scorer | None) -> list[ShownSample]:
        return [sample for _, sample in self._worst[scorer]] if scorer else []

    def _input(self, run: Run, sample: int) -> View:
        image = image_input(run.batch)
        if image and sample < len(run.batch[image]):
            return View("", picture(run.batch[image][sample]))
        ids = run.batch.get(self._criteria.ids or "")
        if ids is None or ids.ndim != 2 or sample >= len(ids):
            return View("")
        real = run.real(self._criteria.ids or "", ids.shape)[sample]
        words = self._criteria.vocabulary()
        return View(spelled(ids[sample][real].tolist(), words) if words else "")
