"""Text encoders: sentence embeddings, sentiment and reranking."""

import csv
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.workloads.folder import Batch, export, write_batches, write_truth

BATCH_SIZE = 8
BERT_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def token_batches(
    repo: str, texts: Sequence[str] | Sequence[tuple[str, str]], names: Sequence[str]
) -> list[Batch]:
    tokenizer = AutoTokenizer.from_pretrained(repo)
    groups = (texts[start : start + BATCH_SIZE] for start in range(0, len(texts), BATCH_SIZE))
    encoded = (tokenizer(group, padding=True, return_tensors="np") for group in groups)
    return [{name: batch[name].astype(np.int64) for name in names} for batch in encoded]


def sentence_pairs(data: Path, part: str) -> list[list[str]]:
    """Rows of two sentences and their similarity."""
    return list(csv.reader((data / f"stsb-{part}.csv").read_text().splitlines()))


def export_classifier(repo: str, example: Batch, out: Path) -> None:
    model = AutoModelForSequenceClassification.from_pretrained(repo, attn_implementation="eager")
    export(model, example, {0: "batch", 1: "sequence"}, out)


def minilm(data: Path, out: Path) -> None:
    repo = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(repo, "onnx/model.onnx"), out / "model.onnx")
    shutil.copyfile(hf_hub_download(repo, "config.json"), out / "config.json")
    dev = sentence_pairs(data, "dev")
    test = sentence_pairs(data, "test")
    write_batches(out / "calib", token_batches(repo, [row[0] for row in dev[::3]], BERT_INPUTS))
    sentences = [sentence for row in test for sentence in row[:2]]
    write_batches(out / "test", token_batches(repo, sentences, BERT_INPUTS))
    write_truth(out, "spearman", labels=[float(row[2]) for row in test])


def distilbert(data: Path, out: Path) -> None:
    repo = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    names = ["input_ids", "attention_mask"]
    train, dev = (
        [line.split("\t") for line in (data / name).read_text().splitlines()]
        for name in ("sst2-train-2048.tsv", "sst2-dev.tsv")
    )
    calib = token_batches(repo, [row[0] for row in train[:512]], names)
    write_batches(out / "calib", calib)
    write_batches(out / "test", token_batches(repo, [row[0] for row in dev], names))
    export_classifier(repo, calib[0], out)
    write_truth(out, "top1", labels=[int(row[1]) for row in dev])


def reranker(data: Path, out: Path) -> None:
    repo = "cross-encoder/ms-marco-MiniLM-L6-v2"
    dev = sentence_pairs(data, "dev")[::3]
    test = sentence_pairs(data, "test")[::2]
    calib = token_batches(repo, [(row[0], row[1]) for row in dev], BERT_INPUTS)
    write_batches(out / "calib", calib)
    write_batches(out / "test", token_batches(repo, [(r[0], r[1]) for r in test], BERT_INPUTS))
    export_classifier(repo, calib[0], out)
    write_truth(out, "ranking")
