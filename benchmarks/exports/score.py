"""Score exports in Optimum: python -m benchmarks.exports.score WORKLOAD FOLDER ...

It prints JSON: the figures of the workload's float model, then those of each folder.
"""

import json
import re
import sys
import time
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import jiwer
import numpy as np
import onnxruntime
from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForSeq2SeqLM, ORTModelForSpeechSeq2Seq
from scipy.io import wavfile
from scipy.signal import resample_poly
from transformers import AutoFeatureExtractor, AutoTokenizer

CLASSES = {
    "automatic-speech-recognition": ORTModelForSpeechSeq2Seq,
    "text2text-generation": ORTModelForSeq2SeqLM,
    "text-generation": ORTModelForCausalLM,
}
RATE = 16_000
WINDOWS = 8
WINDOW_TOKENS = 256
NEW_TOKENS = 32


class Answer(NamedTuple):
    tokens: list[int]
    prompt_seconds: float
    step_seconds: float


def open_model(task: str, folder: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = CLASSES[task].from_pretrained(folder, session_options=options)
    if head_size := getattr(model.config, "d_kv", None):  # Optimum assumes d_model / heads
        model.decoder.embed_size_per_head = head_size
    return model


def requests(task: str, workload: Path, tokenizer: Any) -> Iterator[dict[str, Any]]:
    for file in sorted((workload / "test").iterdir()):
        if file.suffix == ".wav":
            rate, samples = wavfile.read(file)
            wave = resample_poly(samples / 2**15, RATE, rate)
            extractor = AutoFeatureExtractor.from_pretrained(workload / "model")
            yield {**extractor(wave, sampling_rate=RATE, return_tensors="pt"), "language": "en"}
        elif task == "text-generation":
            ids = tokenizer(file.read_text(), return_tensors="pt").input_ids
            for window in ids.split(WINDOW_TOKENS, 1)[:WINDOWS]:
                yield {"input_ids": window, "attention_mask": window.new_ones(window.shape)}
        else:
            yield from (tokenizer(x, return_tensors="pt") for x in file.read_text().splitlines())


def generate(model: Any, request: dict[str, Any]) -> Answer:
    """The times include Optimum's own work, as a user's would."""
    moments = [time.perf_counter()]

    def clock(_: Any, scores: Any) -> Any:
        moments.append(time.perf_counter())
        return scores

    tokens = model.generate(**request, max_new_tokens=NEW_TOKENS, logits_processor=[clock])
    prompt, *steps = np.diff(moments)
    return Answer(tokens[0].tolist(), prompt, float(np.median(steps or np.nan)))


def perplexity(model: Any, windows: list[dict[str, Any]]) -> float:
    nats = []
    for window in windows:
        scores = model(**window).logits[0].log_softmax(-1).numpy()
        nats += [-scores[at, token] for at, token in enumerate(window["input_ids"][0, 1:].tolist())]
    return float(np.exp(np.mean(nats)))


def text_figures(wanted: list[Answer], found: list[Answer], tokenizer: Any) -> dict[str, float]:
    """Tokens are counted up to the first that differs, since the prefix is the same until then."""
    same = changed = 0
    for a, b in zip(wanted, found, strict=True):
        pairs = zip(a.tokens[1:], b.tokens[1:], strict=False)
        same += len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        changed += a.tokens != b.tokens
    texts = (tokenizer.batch_decode([x.tokens for x in side], True) for side in (wanted, found))
    words = ([" ".join(re.findall(r"\w+", t.lower()) or "-") for t in side] for side in texts)
    return {"wer": 100 * jiwer.wer(*words), "tokens": 100 * same / (same + changed)}


def main(workload: Path, *others: Path) -> None:
    task = json.loads((workload / "truth.json").read_text())["task"]
    tokenizer = AutoTokenizer.from_pretrained(workload / "model")
    work = list(requests(task, workload, tokenizer))
    models = [open_model(task, folder) for folder in (workload / "model", *others)]
    answers: list[list[Answer]] = [[] for _ in models]
    for request in work:  # the models take turns, so that a busy moment slows them alike
        for model, own in zip(models, answers, strict=True):
            own.append(generate(model, request))
    rows = []
    for model, own in zip(models, answers, strict=True):
        if task == "text-generation":
            row = {"perplexity": perplexity(model, work)}
        else:
            row = text_figures(answers[0], own, tokenizer)
        ratios = np.divide([x[1:] for x in answers[0]], [x[1:] for x in own])
        row["prompt"], row["step"] = np.nanmedian(ratios, 0).tolist()
        rows.append(row)
    print(json.dumps(rows))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
