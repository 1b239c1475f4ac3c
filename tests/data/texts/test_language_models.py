"""Running text in windows, and chats through their template."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from quantcli.config import Config
from quantcli.data.stream import open_batches
from quantcli.data.texts import template_worker
from quantcli.errors import InputError
from tests.data.builders import graph, written
from tests.data.texts.test_tokens import TOKENIZER, WORDS

DECODER = graph(
    "g (int64[n,s] input_ids, float[n,1,past,2] past_key) => (int64[n,s] logits)"
    "{ logits = Identity(input_ids) }"
)
CHAT = [{"role": "cats", "content": "chase"}, {"role": "assistant", "content": "dogs"}]
TEMPLATE = (
    "{% for m in messages %}{% generation %}{{ m.content }} {% endgeneration %}{{ eos_token }} "
    "{% endfor %}{% if add_generation_prompt %}cats{% endif %}"
)


def words(path, prompts=False, **options):
    written(path.parent / "tokenizer.json", TOKENIZER)
    stream = open_batches(path, DECODER, Config(**options), path.parent / "model.onnx", prompts)
    return [" ".join(WORDS[token] for token in batch["input_ids"][0]) for batch in stream]


def test_running_text_is_joined_into_full_windows(tmp_path):
    path = written(tmp_path / "a.txt", "cats chase\n\ndogs\ndogs chase cats sleep\n")
    assert words(path, max_length=4) == ["[CLS] cats chase dogs", "[CLS] dogs chase cats"]
    lines = words(path, max_length=4, keep_lines=True)
    assert lines[:2] == ["[CLS] cats chase [SEP]", "[CLS] dogs [SEP]"]
    assert len(words(path)) == 3  # too little for windows of 512


@pytest.mark.parametrize("limit", [1, 3])
def test_limit_counts_windows(tmp_path, limit):
    path = written(tmp_path / "a.txt", "cats\n" * 100)
    assert words(path, max_length=4, limit=limit) == ["[CLS] cats cats cats"] * limit


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_chats_go_through_the_template(tmp_path, name):
    settings = {"chat_template": TEMPLATE, "eos_token": {"content": "sleep"}}
    written(tmp_path / "tokenizer_config.json", settings)
    rows = [{"source": "a b", "messages": CHAT}, {"source": "c d", "messages": CHAT[:1]}]
    written(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert words(tmp_path / name) == ["chase sleep dogs sleep", "chase sleep cats"]
    assert words(tmp_path / name, prompts=True) == ["chase sleep cats"] * 2


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("", "has no chat template"),
        ("cats", "wrote none of the chat's messages"),
        ("version https://git-lfs.github.com/spec/v1", "jinja: is a Git LFS pointer"),
        ("{% for", "no working chat template"),
        ("{{ raise_exception('roles must alternate') }}", r"a\.jsonl:1: .*roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_template_that_fails(tmp_path, template, cause):
    written(tmp_path / "chat_template.jinja", template)
    with pytest.raises(InputError, match=cause):
        words(written(tmp_path / "a.jsonl", json.dumps(CHAT)))


def test_a_template_gets_tools_or_none(tmp_path):
    template = "{{ messages[0].content }} {{ 'cats' if tools is none else tools[0].name }}"
    written(tmp_path / "chat_template.jinja", template + "{{ '' if documents is none else 1 / 0 }}")
    rows = [{"messages": CHAT}, {"messages": CHAT, "tools": '[{"name": "sleep"}]'}]
    path = written(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    assert words(path) == ["chase cats", "chase sleep"]


def test_a_template_past_its_limits_is_not_skipped(tmp_path):
    written(tmp_path / "chat_template.jinja", "{{ messages[0].content * 10**6 }}")
    with pytest.raises(InputError, match=r"^\S+chat_template\.jinja: .* was stopped"):
        words(written(tmp_path / "a.jsonl", json.dumps(CHAT)), skip_bad=True)


def test_a_template_that_does_not_end_is_stopped():
    program = f"import {template_worker.__name__} as w; w.MOST_SECONDS = 0.1; w.main()"
    loops = "{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}"
    request = json.dumps({"template": loops, "variables": {"messages": []}})
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, input=request, text=True, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "") and "Timeout" in done.stderr
