"""Seeded outputs of every task, and of none, each with the parts that a user would miss."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, softmax

SAMPLES = 24
SIDE = 32
ALL = np.s_[...]


@dataclass
class Model:
    task: str
    inputs: dict
    outputs: dict
    parts: list = field(default_factory=list)  # (output, index); by default each whole output
    options: dict = field(default_factory=dict)  # for criteria_for
    harmless: tuple = ()  # kinds of damage to `parts` that change no answer

    def __post_init__(self):
        self.parts = self.parts or [(name, ALL) for name in self.outputs]
        self.outputs = {
            name: a.astype(np.float32) if a.dtype.kind == "f" else a
            for name, a in self.outputs.items()
        }


ARGMAX = ("shifted", "scaled")


def pictures(rng, side=SIDE, channels=3):
    knots = rng.random((SAMPLES, channels, 4, 4))
    spread = np.maximum(1 - np.abs(np.linspace(0, 3, side)[:, None] - np.arange(4)), 0)
    return (spread @ knots @ spread.T).astype(np.float32)


def texts(rng):
    mask = np.arange(16) < rng.integers(10, 17, (SAMPLES, 1))
    return {"input_ids": rng.integers(1, 99, mask.shape) * mask, "attention_mask": mask * 1}


def table(rng):
    return {"x": rng.normal(size=(SAMPLES, 4)).astype(np.float32)}


def peaked(rng, classes, *shape):
    return 10 * np.eye(classes)[rng.integers(classes, size=shape)] + rng.normal(
        size=(*shape, classes)
    )


def classifier(rng):
    return Model("classification", table(rng), {"logits": peaked(rng, 7, SAMPLES)}, harmless=ARGMAX)


def two_classifiers(rng):
    outputs = {name: softmax(peaked(rng, 5, SAMPLES), 1) for name in ("a", "b")}
    return Model("classification", table(rng), outputs, [], {"last": "Softmax"}, ARGMAX)


def classifier_beside_a_box(rng):
    logits = np.c_[rng.uniform(100, 600, (SAMPLES, 4)), peaked(rng, 5, SAMPLES)]
    parts = [("logits", np.s_[:, :4]), ("logits", np.s_[:, 4:])]
    return Model("classification", table(rng), {"logits": logits}, parts)


def tags(rng):
    return np.where(rng.random((SAMPLES, 20)) < 0.1, 4, -6) + rng.normal(size=(SAMPLES, 20)) / 2


def tagger(rng):
    return Model("multi-label", table(rng), {"y": expit(tags(rng))}, [], {"last": "Sigmoid"})


def tagger_of_logits(rng):
    logits = tags(rng)
    logits[np.arange(SAMPLES), rng.integers(20, size=SAMPLES)] = 8
    return Model("classification", table(rng), {"logits": logits}, harmless=("scaled",))


def entities(rng):
    logits = peaked(rng, 5, SAMPLES, 16)
    logits[..., 0] += 20 * (rng.random((SAMPLES, 16)) < 0.9)
    return Model("tagging", texts(rng), {"logits": logits}, harmless=ARGMAX)


def answers(rng):
    starts = rng.integers(1, 7, SAMPLES)
    places = {"start_logits": starts, "end_logits": starts + rng.integers(1, 4, SAMPLES)}
    outputs = {k: 10 * np.eye(16)[at] + rng.normal(size=(SAMPLES, 16)) for k, at in places.items()}
    return Model("span", texts(rng), outputs, harmless=ARGMAX)


def regressor(rng):
    outputs = {"y": rng.normal([1e5, 40, 0], [1e4, 10, 0.1], (SAMPLES, 3))}
    parts = [("y", np.s_[:, k : k + 1]) for k in range(3)]
    return Model("regression", table(rng), outputs, parts, {"task": "regression"})


def reranker(rng):
    return Model("ranking", texts(rng), {"logits": rng.permutation(SAMPLES)[:, None] / 4})


def encoder(rng):
    states = rng.normal(size=(SAMPLES, 16, 24)) + 2 * rng.normal(size=(SAMPLES, 1, 24))
    name = "last_hidden_state"
    parts = [(name, ALL), (name, np.s_[:, :1])]
    return Model("embedding", texts(rng), {name: states}, parts, harmless=("scaled",))


def token_vectors(rng):
    vectors = rng.normal(size=(SAMPLES, 16, 24))
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    return Model("token-embedding", texts(rng), {"y": vectors}, harmless=("scaled",))


def segmenter(rng):
    image = pictures(rng)
    return Model("segmentation", {"x": image}, {"logits": 20 * image}, harmless=ARGMAX)


def volumes(rng):
    scan = rng.random((SAMPLES, 1, 6, 6, 6), np.float32)
    logits = np.moveaxis(peaked(rng, 3, SAMPLES, 6, 6, 6), -1, 1)
    return Model("segmentation", {"x": scan}, {"logits": logits}, harmless=ARGMAX)


def masks(rng):
    image = pictures(rng)
    outputs = {"masks": np.where(image > 0.65, 5, -10) + image}
    parts = [("masks", np.s_[:, k : k + 1]) for k in range(3)]
    return Model("masks", {"x": image}, outputs, parts, harmless=("scaled", "shifted"))


def upscaler(rng):
    large = pictures(rng)
    parts = [("y", ALL), ("y", np.s_[:, 2:])]
    return Model("image", {"x": large[..., ::2, ::2]}, {"y": large}, parts)


def speech(rng):
    logits = peaked(rng, 9, SAMPLES, 20)
    logits[..., 0] += 20 * (rng.random((SAMPLES, 20)) < 0.5)
    return Model("ctc", table(rng), {"y": logits}, harmless=ARGMAX)


def voice(rng):
    return Model(
        "audio", table(rng), {"audio": rng.normal(size=(SAMPLES, 2048))}, harmless=("shuffled",)
    )


def language_model(rng):
    outputs = {"logits": peaked(rng, 30, SAMPLES, 16)}
    return Model("language-model", texts(rng), outputs, [], {"task": "language-model"}, ARGMAX)


def objects(rng, count=30):
    """Centres, sizes, scores and classes. The first four of each image are real."""
    cells = np.stack(np.unravel_index(np.arange(count) % 4, (2, 2)), 1) * 16 + 8
    centres = cells + rng.uniform(-1, 1, (SAMPLES, count, 2))
    sizes = rng.uniform([10, 4], [14, 6], (SAMPLES, count, 2))
    scores = np.where(np.arange(count) < 4, rng.uniform(0.85, 0.95, (SAMPLES, count)), 0.01)
    return centres, sizes, scores[..., None], rng.integers(3, size=(SAMPLES, count, 1))


def yolo(rng, extras=None, metadata=None, beside=None):
    centres, sizes, scores, classes = objects(rng)
    columns = [centres, sizes, np.where(classes == np.arange(3), scores, 0.001)]
    parts = [("y", np.s_[:, :2]), ("y", np.s_[:, 2:4]), ("y", np.s_[:, 4:7])]
    if extras is not None:
        columns.append(extras)
        parts.append(("y", np.s_[:, 7:]))
    outputs = {"y": np.concatenate(columns, -1).swapaxes(1, 2)} | (beside or {})
    parts += [(name, ALL) for name in beside or {}]
    if metadata:
        metadata = metadata | {"names": "{0: 'a', 1: 'b', 2: 'c'}"}
    return Model("detection", {"x": pictures(rng)}, outputs, parts, {"metadata": metadata})


def keypoints(rng):
    points = rng.uniform([0, 0, 0.7], [SIDE, SIDE, 1], (SAMPLES, 30, 3, 3))
    return points.reshape(SAMPLES, 30, 9)


def pose(rng):
    model = yolo(rng, keypoints(rng), {"task": "pose", "kpt_shape": "[3, 3]"})
    model.parts.append(("y", np.s_[:, 7::3]))
    return model


def pose_with_no_metadata(rng):
    return yolo(rng, keypoints(rng))


def instance_masks(rng):
    prototypes = {"maps": rng.normal(size=(SAMPLES, 6, 16, 16))}
    model = yolo(rng, rng.normal(size=(SAMPLES, 30, 6)), {"task": "segment"}, prototypes)
    model.harmless = ("scaled",)
    return model


def rotated_boxes(rng):
    return yolo(rng, rng.uniform(-0.7, 2.3, (SAMPLES, 30, 1)), {"task": "obb"})


def boxes_with_unknown_extras(rng):
    model = yolo(rng, rng.normal(0, [50, 50, 0.1], (SAMPLES, 30, 3)))
    model.parts.append(("y", np.s_[:, 9:]))
    return model


def finished_rows(rng):
    centres, sizes, scores, classes = objects(rng)
    extras = rng.normal(size=(SAMPLES, 30, 2))
    rows = np.concatenate([centres - sizes / 2, centres + sizes / 2, scores, classes, extras], -1)
    parts = [("y", np.s_[..., a:b]) for a, b in ((0, 4), (4, 5), (5, 6), (6, 8))]
    return Model("detection", {"x": pictures(rng)}, {"y": rows}, parts)


def paddle_rows(rng):
    centres, sizes, scores, classes = objects(rng, count=6)
    rows = np.concatenate([classes, scores, centres - sizes / 2, centres + sizes / 2], -1)
    outputs = {"y": rows.reshape(-1, 6), "found": np.full(SAMPLES, 6)}
    parts = [("y", np.s_[:, a:b]) for a, b in ((0, 1), (1, 2), (2, 6))]
    return Model("detection", {"x": pictures(rng)}, outputs, parts)


def sigmoid_detr(rng):
    centres, sizes, scores, classes = objects(rng)
    logits = np.where((classes == np.arange(3)) & (scores > 0.5), 3, [-6, -6, -5])
    outputs = {"dets": np.concatenate([centres, sizes], -1) / SIDE, "labels": logits * 1.0}
    return Model("detection", {"x": pictures(rng)}, outputs)


def unknown_layout(rng):
    """Groups of channels of any size, offset and scale, on any axis."""
    widths = rng.integers(1, 9, 3)
    shape = [(), (5,), (4, 3)][rng.integers(3)]
    scales = np.repeat(rng.permutation([1e-2, 1, 300]), widths)
    values = scales * (rng.normal(size=(SAMPLES, *shape, sum(widths))) + rng.uniform(0, 5))
    stops = widths.cumsum()
    slices = [slice(stop - width, stop) for stop, width in zip(stops, widths, strict=True)]
    if rng.random() < 0.5:
        return Model("tensor", table(rng), {"y": values}, [("y", (..., s)) for s in slices])
    outputs = {"y": np.moveaxis(values, -1, 1)}
    return Model("tensor", table(rng), outputs, [("y", np.s_[:, s]) for s in slices])


def one_channel_of_many(rng):
    outputs = {"y": rng.normal(size=(SAMPLES, 700))}
    return Model("tensor", table(rng), outputs, [("y", np.s_[:, 350:351])])


def mostly_a_pattern(rng):
    outputs = {"y": 100 * rng.normal(size=(6, 7)) + 2 * rng.normal(size=(SAMPLES, 6, 7))}
    return Model("tensor", table(rng), outputs)


MODELS = [
    classifier,
    two_classifiers,
    classifier_beside_a_box,
    tagger,
    tagger_of_logits,
    entities,
    answers,
    regressor,
    reranker,
    encoder,
    token_vectors,
    segmenter,
    volumes,
    masks,
    upscaler,
    speech,
    voice,
    language_model,
    yolo,
    pose,
    pose_with_no_metadata,
    instance_masks,
    rotated_boxes,
    boxes_with_unknown_extras,
    finished_rows,
    paddle_rows,
    sigmoid_detr,
    unknown_layout,
    one_channel_of_many,
    mostly_a_pattern,
]
