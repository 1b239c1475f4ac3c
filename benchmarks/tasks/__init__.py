"""Each task's score, from 0 to 100, where 100 means the float model's answers.

These check the scores that quantcli reports, so they share no code with it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.arrays import Array, Batch
from benchmarks.tasks import (
    activity,
    audio,
    ctc,
    detection,
    embedding,
    entities,
    pictures,
    ranking,
    segmentation,
    spans,
    top1,
)


@dataclass(frozen=True)
class Task:
    name: str  # as quantcli reports it
    answers: Callable[[Sequence[Array], Batch], list[Array]]  # from a batch's outputs, one a sample
    score: Callable[[Sequence[Array], Sequence[Array]], float]  # of the float answers, then others
    ruined_below: float = 80
    same_measure: bool = True  # quantcli's score means the same as this one


# By the `metric` in a workload's truth.json.
TASKS = {
    "top1": Task("classification", top1.answers, top1.score),
    "perplexity": Task("language-model", top1.answers, top1.score),
    # Even unrelated sentences can have a high cosine, so ruin starts sooner.
    "spearman": Task("embedding", embedding.answers, embedding.score, ruined_below=90),
    "ranking": Task("ranking", ranking.answers, ranking.score),
    "boxes": Task("detection", detection.yolo_answers, detection.yolo_score),
    "detections": Task("detection", detection.detr_answers, detection.detr_score),
    "masks": Task("segmentation", segmentation.answers, segmentation.score),
    "lines": Task("ctc", ctc.answers, ctc.score),
    "transcripts": Task("ctc", ctc.answers, ctc.score),
    "spectra": Task("audio", audio.answers, audio.score),
    "entities": Task("tagging", entities.answers, entities.score),
    "spans": Task("span", spans.answers, spans.score),
    "pictures": Task("image", pictures.answers, pictures.score, ruined_below=90),
    # The graph does not say that its decoder's threshold is 0.3.
    "notes": Task("multi-label", activity.note_answers, activity.score, same_measure=False),
    "speech": Task("multi-label", activity.speech_answers, activity.score),
    # Nothing in the graph says that its blocks are sound, so quantcli judges them as numbers.
    "denoised": Task("tensor", audio.overlapped_answers, audio.score, same_measure=False),
}
