"""Each task's score. `predictions` shrinks a batch's outputs to what `figures` needs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax
from scipy.stats import spearmanr

from benchmarks.arrays import Array, Batch
from benchmarks.records import Figures

CONFIDENT = 0.7  # a detection counts from this probability
SAME_BOX = 0.5  # intersection over union
WORD_BREAK = 4  # "|" in wav2vec2's vocabulary


def predictions(metric: str, outputs: Sequence[Array], batch: Batch) -> list[Any]:
    """One item of plain JSON data a sample."""
    first = outputs[0]
    match metric:
        case "top1" | "ranking" | "transcripts":
            return first.tolist()
        case "lines":
            return [ctc_decode(scores) for scores in first]
        case "spearman":
            pooled = (first * batch["attention_mask"][..., None]).sum(1)
            return (pooled / np.linalg.norm(pooled, axis=1, keepdims=True)).tolist()
        case "perplexity":
            logits = first[0, :-1] - first[0, :-1].max(-1, keepdims=True)
            chosen = logits[np.arange(len(logits)), batch["input_ids"][0, 1:]]
            return (np.log(np.exp(logits).sum(-1)) - chosen).tolist()
        case "detections":
            return np.concatenate(outputs, axis=-1).tolist()  # a query's logits, then its box
    raise ValueError(f"unknown metric {metric!r}")


def figures(truth: Mapping[str, Any], found: list[Any], wanted: list[Any]) -> Figures:
    """Score `found` against the labels in `truth` and the float model's `wanted`."""
    match truth["metric"]:
        case "top1":
            return {
                "top1": percent(np.argmax(found, -1) == truth["labels"]),
                "agreement": percent(np.argmax(found, -1) == np.argmax(wanted, -1)),
                "sqnr": logit_sqnr(np.array(wanted), np.array(found)),
            }
        case "lines":
            read = ("".join(truth["alphabet"][k] for k in row) for row in found)
            lines = zip(read, truth["labels"], strict=True)
            return {"lines": percent([a.replace(" ", "") == b.replace(" ", "") for a, b in lines])}
        case "spearman":
            similarity = (np.array(found[::2]) * np.array(found[1::2])).sum(1)
            return {
                "spearman": 100 * float(spearmanr(similarity, truth["labels"]).statistic),
                "cosine": float((np.array(found) * np.array(wanted)).sum(1).mean()),
            }
        case "perplexity":
            return {"perplexity": float(np.exp(np.mean(found)))}
        case "ranking":
            return {
                "rank_correlation": float(spearmanr(np.ravel(wanted), np.ravel(found)).statistic),
                "sqnr": sqnr(np.array(wanted), np.array(found)),
            }
        case "transcripts":
            pairs = zip(wanted, found, strict=True)
            return {
                "transcripts": percent([ctc_decode(a) == ctc_decode(b) for a, b in pairs]),
                "wer": word_error_rate(wanted, found),
                "sqnr": logit_sqnr(np.concatenate(wanted), np.concatenate(found)),
            }
        case "detections":
            return detection_figures(np.array(wanted), np.array(found))
    raise ValueError(f"unknown metric {truth['metric']!r}")


def percent(hits: Any) -> float:
    return 100 * float(np.mean(hits))


def sqnr(wanted: Array, found: Array) -> float:
    noise = max(((wanted - found) ** 2).sum(), 1e-30)
    return min(99.0, float(10 * np.log10((wanted**2).sum() / noise)))


def logit_sqnr(wanted: Array, found: Array) -> float:
    """On logits less their mean: a shift of all classes changes no answer."""
    return sqnr(wanted - wanted.mean(-1, keepdims=True), found - found.mean(-1, keepdims=True))


def ctc_decode(scores: Array) -> list[int]:
    """Each frame's best symbol, less repeats and blanks (symbol 0)."""
    return [int(symbol) for symbol, _ in groupby(np.argmax(scores, -1)) if symbol]


def edit_distance(first: Iterable[object], second: Collection[object]) -> int:
    """Levenshtein's distance, one row of the table at a time."""
    row = list(range(len(second) + 1))
    for symbol in first:
        above = row
        row = [row[0] + 1]
        for index, other in enumerate(second):
            row.append(min(above[index] + int(symbol != other), above[index + 1] + 1, row[-1] + 1))
    return row[-1]


def word_error_rate(wanted: list[Any], found: list[Any]) -> float:
    def words(scores: Array) -> list[tuple[int, ...]]:
        runs = groupby(ctc_decode(scores), lambda symbol: symbol == WORD_BREAK)
        return [tuple(run) for is_break, run in runs if not is_break]

    pairs = [(words(a), words(b)) for a, b in zip(wanted, found, strict=True)]
    return 100 * sum(edit_distance(a, b) for a, b in pairs) / sum(len(a) for a, _ in pairs)


def detection_figures(wanted: Array, found: Array) -> Figures:
    """`detections` is the share of both models' detections that pair up by class and box."""
    paired = total = 0
    for images in zip(wanted, found, strict=True):
        (classes, boxes), (other_classes, other_boxes) = map(confident_detections, images)
        same = (classes[:, None] == other_classes) & (overlaps(boxes, other_boxes) >= SAME_BOX)
        paired += 2 * int(same[linear_sum_assignment(same, maximize=True)].sum())
        total += len(boxes) + len(other_boxes)
    return {
        "detections": 100 * paired / total,
        "sqnr": logit_sqnr(wanted[..., :-4], found[..., :-4]),
        "box_sqnr": sqnr(wanted[..., -4:], found[..., -4:]),
    }


def confident_detections(queries: Array) -> tuple[Array, Array]:
    chances = softmax(queries[:, :-4], axis=-1)[:, :-1]  # the last class is "no object"
    confident = chances.max(-1) >= CONFIDENT
    return chances.argmax(-1)[confident], queries[confident, -4:]


def overlaps(first: Array, second: Array) -> Array:
    """Intersection over union of every pair of boxes, each given as a centre and a size."""
    centres = first[:, None, :2]
    sizes = first[:, None, 2:]
    low = np.maximum(centres - sizes / 2, second[:, :2] - second[:, 2:] / 2)
    high = np.minimum(centres + sizes / 2, second[:, :2] + second[:, 2:] / 2)
    shared = np.maximum(high - low, 0).prod(-1)
    return shared / (sizes.prod(-1) + second[:, 2:].prod(-1) - shared)
