"""Writes a workload: model.onnx, calib/NNNN.npz, test/NNNN.npz and truth.json."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

Batch: TypeAlias = dict[str, NDArray[Any]]
Axes: TypeAlias = Mapping[int, str]


def write_batches(folder: Path, batches: Iterable[Batch]) -> None:
    folder.mkdir(exist_ok=True)
    for index, batch in enumerate(batches):
        np.savez(folder / f"{index:04d}.npz", allow_pickle=False, **batch)


def write_truth(out: Path, metric: str, **fields: object) -> None:
    """Call this last: the file marks the workload as complete."""
    (out / "truth.json").write_text(json.dumps({"metric": metric, **fields}))


class Positional(torch.nn.Module):
    """A Transformers model with the plain tuples in and out that the exporter wants."""

    def __init__(
        self, model: torch.nn.Module, inputs: Sequence[str], outputs: Sequence[str], **fixed: object
    ) -> None:
        super().__init__()
        self.model = model
        self.inputs = inputs
        self.outputs = outputs
        self.fixed = fixed
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, inputs, strict=True)), **self.fixed)
        return tuple(result[name] for name in self.outputs)


def export(
    model: Any,
    example: Batch,
    axes: Axes,
    out: Path,
    outputs: Mapping[str, Axes] | None = None,
    **fixed: object,
) -> None:
    """Write a Transformers model and its config.json. `fixed` goes to every forward call."""
    outputs = outputs or {"logits": {0: "batch"}}
    model.config.save_pretrained(out)
    torch.onnx.export(
        Positional(model, list(example), list(outputs), **fixed),
        tuple(torch.from_numpy(value) for value in example.values()),
        str(out / "model.onnx"),
        input_names=list(example),
        output_names=list(outputs),
        dynamic_axes={**dict.fromkeys(example, axes), **outputs},
        opset_version=17,
        dynamo=False,
    )
