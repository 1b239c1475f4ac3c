"""Small language models: SmolLM2, without and with a key/value cache, and DistilGPT2."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from benchmarks.workloads.folder import Batch, Positional, export, write_batches, write_truth

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 256


def load_model() -> Any:
    return AutoModelForCausalLM.from_pretrained(
        REPO, attn_implementation="eager", dtype=torch.float32
    )


def windows(
    data: Path, part: str, count: int, repo: str = REPO, length: int = WINDOW
) -> list[Batch]:
    text = (data / f"wikitext2-{part}-head.txt").read_text()
    ids = np.array(AutoTokenizer.from_pretrained(repo)(text)["input_ids"], np.int64)
    return [{"input_ids": window} for window in ids[: count * length].reshape(count, 1, length)]


def distilgpt2(data: Path, out: Path) -> None:
    """The windows are short because every position has 50,257 logits."""
    repo = "distilbert/distilgpt2"

    def batches(part: str, count: int) -> list[Batch]:
        return [
            {**batch, "attention_mask": np.ones_like(batch["input_ids"])}
            for batch in windows(data, part, count, repo, length=48)
        ]

    calib = batches("valid", 48)
    write_batches(out / "calib", calib)
    write_batches(out / "test", batches("test", 60))
    model = AutoModelForCausalLM.from_pretrained(repo, attn_implementation="eager")
    tokens = {0: "batch", 1: "sequence"}
    export(model, calib[0], tokens, out, {"logits": tokens}, use_cache=False)
    write_truth(out, "perplexity")


def smollm(data: Path, out: Path) -> None:
    model = load_model()
    model.config.save_pretrained(out)
    test = windows(data, "test", 32)
    write_batches(out / "calib", windows(data, "valid", 64))
    write_batches(out / "test", test)
    # The dynamo exporter, for variety: it writes the weights as external data.
    torch.onnx.export(
        Positional(model, ["input_ids"], ["logits"], use_cache=False),
        (torch.from_numpy(test[0]["input_ids"]),),
        str(out / "model.onnx"),
        input_names=["input_ids"],
        output_names=["logits"],
        dynamic_shapes=(({1: torch.export.Dim("sequence", max=4096)},),),
        dynamo=True,
    )
    write_truth(out, "perplexity")


class CachedDecoder(torch.nn.Module):
    """Takes and returns the cache as flat tensors: each layer's keys, then its values."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder = model
        self.eval()

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache(config=self.decoder.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.keys = keys
            layer.values = values
            layer.is_initialized = True
        # Built here because tracing would freeze the lengths in the library's own mask.
        columns = torch.arange(mask.shape[1])
        visible = (columns <= columns[past[0].shape[2] :, None]) & mask[:, None, None].bool()
        bias = torch.where(visible, 0.0, torch.finfo(torch.float32).min).float()
        logits = self.decoder(
            input_ids=ids, attention_mask=bias, position_ids=positions, past_key_values=cache
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def smollm_kv(data: Path, out: Path) -> None:
    model = load_model()
    config = model.config
    config.save_pretrained(out)
    slots = [f"{n}.{part}" for n in range(config.num_hidden_layers) for part in ("key", "value")]

    def with_cache(batch: Batch, past: int = 0) -> Batch:
        length = past + batch["input_ids"].shape[1]
        cache = np.zeros((1, config.num_key_value_heads, past, config.head_dim), np.float32)
        return {
            **batch,
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(past, length, dtype=np.int64)[None],
            **{f"past_key_values.{slot}": cache for slot in slots},
        }

    test = windows(data, "test", 32)
    write_batches(out / "calib", map(with_cache, windows(data, "valid", 64)))
    write_batches(out / "test", map(with_cache, test))
    example = with_cache({"input_ids": test[0]["input_ids"][:, :4]}, past=2)
    tokens = {0: "batch_size", 1: "sequence_length"}
    torch.onnx.export(
        CachedDecoder(model),
        tuple(torch.from_numpy(value.copy()) for value in example.values()),
        str(out / "model.onnx"),
        input_names=list(example),
        output_names=["logits", *(f"present.{slot}" for slot in slots)],
        dynamic_axes={
            **dict.fromkeys(["input_ids", "position_ids", "logits"], tokens),
            "attention_mask": {0: "batch_size", 1: "total_length"},
            **{f"past_key_values.{slot}": {0: "batch_size", 2: "past_length"} for slot in slots},
            **{f"present.{slot}": {0: "batch_size", 2: "total_length"} for slot in slots},
        },
        opset_version=17,
        dynamo=False,
    )
    write_truth(out, "perplexity")
