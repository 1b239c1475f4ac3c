"""What a model is judged by: its tasks, and the outputs that are left to be judged numerically."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Batch, sample_count
from quantcli.config.gates import TaskName
from quantcli.data.samples import is_by_sample, rows_of
from quantcli.evaluation.damage import unread_channels
from quantcli.evaluation.parts import Claim
from quantcli.evaluation.sorted_rows import sorted_outputs, unsorted_source
from quantcli.evaluation.tasks import recognise
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.task import Run, Task
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.graph.signature import Signature, input_ports

Metric: TypeAlias = Callable[[dict[str, Any], dict[str, Any], dict[str, Any]], Any]

_SAMPLES_TO_DAMAGE = 8  # of a batch
_BATCH_AXIS = re.compile("batch|sample|^[nb]$|^unk|dynamic", re.IGNORECASE)


@dataclass(frozen=True)
class Criteria:
    task: Task = field(default_factory=Tensor)  # that of the answer which the user acts on
    metric: Metric | None = None
    signature: Signature = field(default_factory=Signature)
    sorted_outputs: frozenset[str] = frozenset()
    other_tasks: tuple[Task, ...] = ()  # other readings of it, and those of further outputs
    unread: tuple[Claim, ...] = ()  # channels that a task was found not to read after all
    unsorted_sources: Mapping[str, str] = field(default_factory=dict)  # judged in outputs' places
    ids: str | None = None  # the input of tokens, to show
    vocabulary: Callable[[], Mapping[int, str]] = dict
    judges_caches: bool = True
    divisible: bool = False  # any of a batch's samples can be run without the others

    @classmethod
    def of(cls, evidence: Evidence, name: TaskName = "auto") -> "Criteria":
        task, *others = recognise(evidence, name)
        criteria = cls(
            task=task,
            signature=Signature(evidence.model),
            sorted_outputs=sorted_outputs(evidence.model),
            other_tasks=tuple(others),
            ids=evidence.ids,
            vocabulary=evidence.vocabulary,
            divisible=_takes_any_samples(evidence),
        )
        pairs = zip(evidence.batches, evidence.outputs, strict=True)
        runs = [criteria._to_damage(batch, outputs) for batch, outputs in pairs]
        unread = []
        for task in filter(_covers, criteria.tasks):
            is_choice = task.counted and task.needs_same_shapes
            joined = [Claim(k) for k in task.outputs if is_choice and evidence.is_joined(k)]
            unread += joined or unread_channels(task, runs)
        return replace(criteria, unread=tuple(unread))

    @property
    def tasks(self) -> list[Task]:
        """Those that read outputs themselves."""
        return [task for task in (self.task, *self.other_tasks) if not isinstance(task, Tensor)]

    @property
    def covered(self) -> set[str]:
        """The outputs whose values need no judging, but for any channels in `unread`."""
        read = {output for task in self.tasks if _covers(task) for output in task.outputs}
        return read | set(self.unsorted_sources)

    @property
    def tensors(self) -> set[str]:
        """Those that it names, outputs or not."""
        read = {output for task in self.tasks for output in task.outputs}
        return read | set(self.unsorted_sources.values())

    def run(self, batch: Batch, wanted: Mapping[str, Any], found: Mapping[str, Any]) -> Run:
        return Run(batch, wanted, found, self.signature.padding(batch))

    def _to_damage(self, batch: Batch, outputs: Mapping[str, Any]) -> Run:
        samples = sample_count(batch)
        if samples > _SAMPLES_TO_DAMAGE and is_by_sample(outputs, samples):
            batch = rows_of(batch, np.arange(_SAMPLES_TO_DAMAGE), samples)
            outputs = rows_of(outputs, np.arange(_SAMPLES_TO_DAMAGE), samples)
        return self.run(batch, outputs, outputs)

    def before_choices(self, model: ir.Model) -> "Criteria":
        """For a search, which needs a smooth loss: on what an ArgMax or a TopK chose from."""
        numeric = sorted(self.sorted_outputs - self.covered)
        sources = {output: unsorted_source(model, output) for output in numeric}
        return replace(
            self,
            judges_caches=False,  # their error shows in the logits too
            task=self.task.on_scores(model),
            other_tasks=tuple(task.on_scores(model) for task in self.other_tasks),
            unsorted_sources={output: source for output, source in sources.items() if source},
        )


def _takes_any_samples(evidence: Evidence) -> bool:
    for port in input_ports(evidence.model):
        first = port.shape[0] if port.shape else 1
        if isinstance(first, int) or (first and not _BATCH_AXIS.search(first)):
            return False
    samples = sample_count(evidence.batches[0])
    return is_by_sample({**evidence.batches[0], **evidence.outputs[0]}, samples)


def _covers(task: Task) -> bool:
    return task.role == "required" and task.measure_of_values is None
