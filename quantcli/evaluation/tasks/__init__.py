"""The tasks that a model is judged in. A new task is one file and one entry here."""

from dataclasses import replace

import numpy as np

from quantcli.config.gates import TaskName
from quantcli.data.conform import listed
from quantcli.errors import InputError
from quantcli.evaluation.tasks.audio import Audio
from quantcli.evaluation.tasks.classification import Classification
from quantcli.evaluation.tasks.ctc import Ctc
from quantcli.evaluation.tasks.detection import Detection
from quantcli.evaluation.tasks.embedding import Embedding, TokenEmbedding
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.image import ImageToImage
from quantcli.evaluation.tasks.language_model import NextToken
from quantcli.evaluation.tasks.masks import Masks, PossibleMasks
from quantcli.evaluation.tasks.multi_label import MultiLabel, PossibleLabels
from quantcli.evaluation.tasks.ranking import Ranking
from quantcli.evaluation.tasks.segmentation import PossibleSegmentation, Segmentation
from quantcli.evaluation.tasks.span import Span
from quantcli.evaluation.tasks.tagging import Tagging
from quantcli.evaluation.tasks.task import Task
from quantcli.evaluation.tasks.tensor import Regression, Tensor

# The first that recognises an output takes it, so those that ask the most of it come first.
TASKS: tuple[type[Task], ...] = (
    Detection,
    Span,
    NextToken,
    Ctc,
    Audio,
    Masks,
    Segmentation,
    ImageToImage,
    Regression,
    MultiLabel,
    Ranking,
    Tagging,
    Classification,
    TokenEmbedding,
    Embedding,
    PossibleLabels,
    PossibleSegmentation,
    Tensor,
)
_SECOND_READINGS: tuple[type[Task], ...] = (PossibleLabels, PossibleMasks)


def recognise(evidence: Evidence, name: TaskName = "auto") -> list[Task]:
    """The model's own task first; then other readings of it, and the tasks of further outputs."""
    tasks: list[Task] = []
    with np.errstate(all="ignore"):
        evidence = replace(evidence, forced=name != "auto")
        task = _first_fit(evidence) if name == "auto" else _named(evidence, name)
        while task is not None:
            tasks.append(task)
            tasks += filter(None, (kind.beside(task, evidence) for kind in _SECOND_READINGS))
            evidence = evidence.after(task.outputs)
            task = _first_fit(evidence)
    if not tasks or tasks[0].role != "required":
        tasks.insert(0, Tensor())
    return tasks


def _first_fit(evidence: Evidence) -> Task | None:
    return next(filter(None, (kind.recognise(evidence) for kind in TASKS)), None)


def _named(evidence: Evidence, name: TaskName) -> Task:
    if name == "generation":  # which no single run can show
        raise InputError("--task generation: give the export's folder, and not one of its files.")
    kind = next(kind for kind in TASKS if kind.name == name)
    if task := kind.recognise(evidence):
        return task
    shapes = listed(f"{key} {list(array.shape)}" for key, array in evidence.arrays("fiub"))
    raise InputError(
        f"--task {name}: no output has a shape for that task; the model gives {shapes}. Leave "
        "--task out, or score the model with --metric FILE.py:FUNCTION."
    )
