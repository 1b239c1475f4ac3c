"""A small decoder, and limits under which it counts as a large one."""

import numpy as np

from quantcli.graph import blocks, load, segments
from quantcli.graph.prepare import constants
from tests.graphs import build, weight

DEPTH, WIDTH, HIDDEN, VOCABULARY = 4, 64, 128, 1200
BLOCK_BYTES = 3 * 4 * WIDTH * HIDDEN


def decoder(tied_as="head"):
    """The tied weight is stored as the "head" reads it, or as the "table" does."""
    tied = weight(WIDTH, VOCABULARY)
    table, head = ("flipped", "tied") if tied_as == "head" else ("tied", "flipped")
    weights = {"tied": tied if tied_as == "head" else tied.T.copy()}
    lines = [f"flipped = Transpose(tied) x0 = Gather({table}, input_ids)"]
    for i in range(DEPTH):
        weights[f"wg{i}"] = (WIDTH, HIDDEN)
        weights[f"wu{i}"] = (WIDTH, HIDDEN)
        weights[f"wd{i}"] = (HIDDEN, WIDTH)
        weights[f"gain{i}"] = np.float32(np.random.default_rng(i).lognormal(size=WIDTH) / 2)
        lines.append(
            f"""n{i} = LayerNormalization(x{i}, gain{i})
            [gate{i}] g{i} = MatMul(n{i}, wg{i}) [up{i}] u{i} = MatMul(n{i}, wu{i})
            s{i} = Sigmoid(g{i}) m{i} = Mul(s{i}, u{i})
            [down{i}] d{i} = MatMul(m{i}, wd{i}) x{i + 1} = Add(x{i}, d{i})"""
        )
    lines.append(f"[head] logits = MatMul(x{DEPTH}, {head})")
    ports = f"(int64[b,t] input_ids, int64[b,t] attention_mask) => (float[b,t,{VOCABULARY}] logits)"
    return build(f"{ports} {{ {' '.join(lines)} }}", **weights)


def prompts(count, length=16):
    random = np.random.default_rng(0)
    mask = np.int64(np.arange(length) < [[length], [length - 5]])
    return [
        {"input_ids": random.integers(40, size=(2, length)), "attention_mask": mask}
        for _ in range(count)
    ]


def count_as_large(monkeypatch):
    monkeypatch.setattr(segments, "LARGE_MODEL_BYTES", 6 * BLOCK_BYTES)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", BLOCK_BYTES)
    monkeypatch.setattr(constants, "BLOCK_BYTES", BLOCK_BYTES)
    monkeypatch.setattr(load, "_MOST_PARSED_BYTES", BLOCK_BYTES)
