"""How much an error in each of a model's output values counts in its task."""

from collections.abc import Mapping

import numpy as np

from quantcli.arrays import Array, Batch, sample_count
from quantcli.evaluation.tasks.detection import Detection
from quantcli.evaluation.tasks.detection.head import Boxes, Head
from quantcli.evaluation.tasks.task import Task
from quantcli.graph.signature import Padding

_LEAST_SIZE = 1e-2  # of the largest box's side, so that a speck does not outweigh every other box


def salience(
    task: Task, batch: Batch, outputs: Mapping[str, Array], padding: Padding
) -> dict[str, Array]:
    """Most tasks weigh an output's real positions alike. A detector's are mostly empty."""
    floats = {name: array for name, array in outputs.items() if array.dtype.kind == "f"}
    if isinstance(task, Detection):
        weights = {name: np.zeros(array.shape, np.float32) for name, array in floats.items()}
        for boxes in task.head.candidates(outputs, sample_count(batch)):
            if len(boxes):
                _weigh_boxes(task.head, boxes, weights)
        return weights
    return {name: _even_weights(array, padding.real(name)) for name, array in floats.items()}


def _even_weights(output: Array, real: Array | None) -> Array:
    size = np.sqrt(np.square(output, dtype=np.float64).sum() / max(output.size, 1))
    weights = np.full(output.shape, 1 / size if size > 0 else 0, np.float32)
    if real is not None and real.shape == output.shape[:2]:
        weights[~real] = 0
    return weights


def _weigh_boxes(head: Head, boxes: Boxes, weights: Mapping[str, Array]) -> None:
    """As the task's loss does: the scores of likely boxes, and their moves over their sizes."""
    if head.scores is None or not {head.boxes.output, head.scores.output} <= weights.keys():
        return
    table = boxes.image if head.has_image_axis else 0
    likely = np.minimum(boxes.scores / head.threshold, 1)
    sides = boxes.sizes.mean(1)
    sides = np.maximum(sides, _LEAST_SIZE * sides.max() or 1)
    head.table(weights, head.boxes)[table, boxes.rows] = (likely * boxes.scores / sides)[:, None]

    scores = head.table(weights, head.scores)[table]
    is_logit = head.scoring in ("sigmoid", "softmax")
    slopes = likely * boxes.scores * (1 - boxes.scores) if is_logit else likely
    own_column = 0 if head.classes else boxes.classes + (head.scoring == "background-first")
    scores[boxes.rows, own_column] = slopes
    if head.scoring == "softmax":
        scores[boxes.rows, -1] = slopes  # "no object" is the rival
    if head.objectness:
        head.table(weights, head.objectness)[table, boxes.rows] = slopes[:, None]
