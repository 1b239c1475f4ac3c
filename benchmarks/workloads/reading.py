"""Models that mark stretches of a text: named entities, and the answer to a question."""

import random
import re
from pathlib import Path

from transformers import (
    AutoModelForQuestionAnswering,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

from benchmarks.workloads.folder import export, write_batches, write_truth
from benchmarks.workloads.text import BERT_INPUTS, token_batches

CALIBRATION_TEXTS = 256
TEST_TEXTS = 480
SEQUENCES = {0: "batch", 1: "sequence"}
# Capitalized words that do not open the text.
NAME = re.compile(r"(?<= )[A-Z][a-z]+( [A-Z][a-z]+)*")
MARKUP = re.compile(r"<unk>|[=*]")
YEAR = re.compile(r"\b[Ii]n \d{4}\b")


def clauses_with_names(data: Path, part: str, count: int) -> list[str]:
    """Short ones, since these models are slow. They are ordered by length, to need few pads."""
    text = (data / f"wikitext2-{part}-head.txt").read_text()
    text = re.sub(r" @(.)@ ", r"\1", text)  # WikiText writes a hyphen as " @-@ "
    usable = set()
    for clause in re.split(r" [.,;] +|\n *", text):
        if 7 <= len(clause.split()) <= 18 and NAME.search(clause) and not MARKUP.search(clause):
            usable.add(clause.strip() + ".")
    return sorted(random.Random(0).sample(sorted(usable), count), key=len)


def question_about(passage: str) -> str:
    """Ask for a year or a name, by the few words that lead up to it."""
    year = YEAR.search(passage)
    answer = year or NAME.search(passage)
    assert answer
    before = passage[: answer.start()].split()[-5:]
    after = passage[answer.end() :].split()[:5]
    clue = " ".join(before or after)
    return f"{clue} {'when' if year else 'what'}?"


def save_tokenizer(repo: str, out: Path) -> None:
    AutoTokenizer.from_pretrained(repo).backend_tokenizer.save(str(out / "tokenizer.json"))


def ner(data: Path, out: Path) -> None:
    repo = "dslim/bert-base-NER"
    calib = token_batches(repo, clauses_with_names(data, "valid", CALIBRATION_TEXTS), BERT_INPUTS)
    test = token_batches(repo, clauses_with_names(data, "test", TEST_TEXTS), BERT_INPUTS)
    write_batches(out / "calib", calib)
    write_batches(out / "test", test)
    model = AutoModelForTokenClassification.from_pretrained(repo, attn_implementation="eager")
    export(model, calib[0], SEQUENCES, out, {"logits": SEQUENCES})
    save_tokenizer(repo, out)
    write_truth(out, "entities")


def squad(data: Path, out: Path) -> None:
    repo = "distilbert/distilbert-base-cased-distilled-squad"
    for name, part, count in (("calib", "valid", CALIBRATION_TEXTS), ("test", "test", TEST_TEXTS)):
        pairs = [(question_about(text), text) for text in clauses_with_names(data, part, count)]
        batches = token_batches(repo, pairs, ["input_ids", "attention_mask"])
        write_batches(out / name, batches)
    model = AutoModelForQuestionAnswering.from_pretrained(repo, attn_implementation="eager")
    export(model, batches[0], SEQUENCES, out, {"start_logits": SEQUENCES, "end_logits": SEQUENCES})
    save_tokenizer(repo, out)
    write_truth(out, "spans")
