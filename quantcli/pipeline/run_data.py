"""The data of a run: what the model is fitted to, what judges it, and what that leaves in doubt."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from quantcli.config import Config
from quantcli.data.split import DataSplit
from quantcli.data.stream import BatchStream, Data
from quantcli.evaluation.measure import SAME_DATA, EvalSet, open_labels
from quantcli.evaluation.tasks.task import Task
from quantcli.pipeline.given import read_given, read_held_out
from quantcli.pipeline.samples import SampleSet, StoredSamples
from quantcli.pipeline.subjects.subject import Subject
from quantcli.report_types import EvaluationSource


@dataclass(frozen=True)
class RunData:
    fitting: SampleSet | None = None  # from --data
    held_out: SampleSet | None = None  # from --eval-data
    is_builtin: bool = False  # `fitting` is built in: it steers the search, and fits no weight
    sets_aside: bool = False  # some of `fitting` is to be kept back for the verdict
    unspoiled: SampleSet | None = None  # samples of `fitting` that turned out to fit nothing

    @property
    def streams(self) -> list[BatchStream]:
        return [samples.stream for samples in (self.fitting, self.held_out) if samples]

    @property
    def to_look_at(self) -> SampleSet | None:
        """The samples by which the task is recognised."""
        return self.held_out or self.fitting


def open_run_data(subject: Subject, data: Data | None, eval_data: Data | None) -> RunData:
    config = subject.config
    fitting = read_given(subject, data)
    held_out = read_held_out(subject, eval_data)
    if fitting or held_out or config.calibration:
        return RunData(fitting, held_out, sets_aside=held_out is None)
    builtin = subject.read_builtin()
    return RunData(builtin, is_builtin=builtin is not None, sets_aside=True)


def split_ahead(samples: StoredSamples, task: Task | None) -> tuple[StoredSamples, DataSplit]:
    """The samples to fit to, once `task` has its own: no graph sees a feed made from those.

    Each sample gives many feeds, so half can be spared if the verdict cannot do with less.
    """
    data_split = DataSplit(0, 0)
    if task:
        data_split = DataSplit(task.samples_wanted, 0, least_batches=task.least_samples)
    numbers = [entry.number for entry in data_split.calibration_batches(samples)]
    return samples.only(numbers), data_split


def verdict_set(
    data: RunData,
    data_split: DataSplit,
    config: Config,
    *,
    learned: bool,
    saved_batches: Collection[str] = (),
) -> tuple[EvalSet | None, EvaluationSource]:
    """What the quantized model is judged on.

    `learned`: the data's samples shaped it. `saved_batches`: the digests in a --calibration file.
    """
    fitted = {*saved_batches, *(data_split.fitted if learned else ())}
    if data.held_out:
        labels = open_labels(replace(config, limit=None))
        return replace(eval_set_of(data.held_out), labels=labels, fitted=fitted), "eval-data"
    if data.unspoiled:
        return replace(eval_set_of(data.unspoiled), fitted=fitted), "data"
    fitting = data.fitting
    entries = data_split.set_aside or data_split.kept
    if fitting is None or not entries:
        return None, "none"
    doubts = []
    if data.is_builtin:
        doubts.append("no data was given, so built-in sentences stood in for it")
    source: EvaluationSource = "data"
    if data_split.set_aside:
        source = "set-aside"
    elif learned:
        source = "calibration"
        doubts.append(SAME_DATA)
    batches = ((x.batch.load(), x.origins(fitting.origins[x.number])) for x in entries)
    eval_set = replace(eval_set_of(fitting), batches=batches, total=len(entries))
    return replace(eval_set, doubts=doubts, fitted=fitted), source


def eval_set_of(samples: SampleSet) -> EvalSet:
    stream = samples.stream
    return EvalSet(
        samples.traced(),
        samples.total,
        random=stream.random,
        guessed=stream.guessed,
        first=samples.first,
    )
