"""The tasks that a model is judged in, one a file. A new task is one file and one entry here."""

from dataclasses import replace

import numpy as np

from quantcli.config.gates import TaskName
from quantcli.data.conform import listed
from quantcli.errors import InputError
from quantcli.evaluation.tasks.audio import Audio
from quantcli.evaluation.tasks.classification import Classification
from quantcli.evaluation.tasks.ctc import Ctc
from quantcli.evaluation.tasks.detection import Detection
from quantcli.evaluation.tasks.embedding import Embedding
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.language_model import NextToken
from quantcli.evaluation.tasks.ranking import Ranking
from quantcli.evaluation.tasks.segmentation import Segmentation
from quantcli.evaluation.tasks.task import Task
from quantcli.evaluation.tasks.tensor import Tensor

# The first that recognises a model wins, so those that ask the most of it come first.
TASKS: tuple[type[Task], ...] = (
    Detection,
    NextToken,
    Ctc,
    Audio,
    Segmentation,
    Ranking,
    Classification,
    Embedding,
    Tensor,
)


def recognise(evidence: Evidence, name: TaskName = "auto") -> Task:
    if name == "generation":  # which no single run can show
        raise InputError("--task generation: give the export's folder, and not one of its files.")
    evidence = replace(evidence, forced=name != "auto")
    with np.errstate(all="ignore"):
        tasks = (kind.recognise(evidence) for kind in TASKS if name in ("auto", kind.name))
        if task := next(filter(None, tasks), None):
            return task
    shapes = listed(f"{key} {list(array.shape)}" for key, array in evidence.arrays("fiub"))
    raise InputError(
        f"--task {name}: no output has a shape for that task; the model gives {shapes}. Leave "
        "--task out, or score the model with --metric FILE.py:FUNCTION."
    )
