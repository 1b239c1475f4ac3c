"""Tokens a second of greedy generation with a key/value cache."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks import records, scoring
from benchmarks.arrays import Batch
from benchmarks.bench import Bench
from benchmarks.runtimes import open_session
from benchmarks.tables import Row, table, verdict

WORKLOAD = "smollm-kv"
PEER = "ort-int4"
OURS = "quantcli-int4"
PROMPT_TOKENS = 32
NEW_TOKENS = 64


def generate(session: onnxruntime.InferenceSession, batch: Batch) -> Iterator[int]:
    """Continue the start of `batch`, whose caches are empty, a token at a time without end."""
    cache = {name: value for name, value in batch.items() if name.startswith("past_key_values")}
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
    ids = batch["input_ids"][:, :PROMPT_TOKENS]
    past = 0
    while True:
        length = past + ids.shape[1]
        step = {
            "input_ids": ids,
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(past, length, dtype=np.int64)[None],
        }
        logits, *present = session.run(outputs, step | cache)
        ids = logits[:, -1:].argmax(-1)
        past = length
        cache = dict(zip(cache, present, strict=True))
        yield int(ids[0, 0])


def token_rates(folder: Path, models: Mapping[str, Path]) -> list[records.Figures]:
    """A prompt a round. The models take turns token by token; reading the prompt is not timed."""
    sessions = {name: open_session(model) for name, model in models.items()}
    rounds = []
    for file in scoring.spread(scoring.held_out_files(folder), scoring.ROUNDS):
        batch = scoring.load_batch(file)
        streams = {name: generate(session, batch) for name, session in sessions.items()}
        for stream in streams.values():
            next(stream)
        spent = dict.fromkeys(streams, 0.0)
        for _ in range(NEW_TOKENS):
            for name, stream in streams.items():
                start = time.perf_counter()
                next(stream)
                spent[name] += time.perf_counter() - start
        rounds.append({name: NEW_TOKENS / seconds for name, seconds in spent.items()})
    return rounds


def tables(bench: Bench) -> Iterator[str]:
    for workload in bench.chosen([WORKLOAD]):
        usage = {
            "float": {},
            PEER: bench.peer(workload, PEER),
            OURS: bench.quantize(workload, OURS, "--mode weights --weights int4", data=False),
        }
        rates = scoring.summarize(kept_rates(bench, list(usage)), PEER, "tokens_a_second")
        rows: dict[str, Row] = {
            tool: bench.accuracy(workload, tool) | rates[tool] | usage[tool] for tool in usage
        }
        rows[OURS] = {**rows[OURS], "target": verdict(rows[OURS], "pace >= 0.97")}
        yield table(f"Generation with {workload} (pace against {PEER})", "tool", rows)


def kept_rates(bench: Bench, tools: list[str]) -> list[records.Figures]:
    models = {tool: bench.model(WORKLOAD, tool) for tool in tools}
    return records.kept(
        bench.record(WORKLOAD, "generation", tools),
        lambda: token_rates(bench.folder(WORKLOAD), models),
    )
