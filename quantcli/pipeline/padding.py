"""When a written model skips padding, and what the report says about it."""

from collections.abc import Sequence

import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.config.quantization import QuantizationSettings
from quantcli.data.companions import Companions
from quantcli.data.conform import listed
from quantcli.emission.packing import Packing, skip_padding
from quantcli.emission.packing.positions import End
from quantcli.graph.load import Source
from quantcli.graph.signature import Signature
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.search.recipe import Recipe

_PACKING = "quantcli.packing"
_WORTH_ADVISING = 0.05  # of the positions


def pack(model: ir.Model, recipe: Recipe, source: Source, config: QuantizationSettings) -> None:
    """Rewrite the emitted `model` to skip padding, where that is wanted and proved safe."""
    if not (config.drop_padding or _is_default(recipe, config)):
        return
    companions = Companions.beside(source.path, as_hints=True)
    is_pooled = companions.find("1_Pooling/config.json") is not None
    picked: list[End] = ["first"] if companions.pooling.mode == "first" else []
    model.meta[_PACKING] = skip_padding(
        model,
        OnnxRuntime(source.path, threads=1),
        changes_outputs=config.drop_padding or is_pooled,
        picked=picked,
    )


def padding_warnings(model: ir.Model, source: Source, config: QuantizationSettings) -> list[str]:
    packing: Packing = model.meta.get(_PACKING, Packing())
    if config.drop_padding and not packing.done:
        return [f"--drop-padding left {source.path.name} as it was: {packing.reason}."]
    return []


def padding_notes(model: ir.Model) -> list[str]:
    """Only where the user could see it: in an output's rows for padding."""
    packing: Packing = model.meta.get(_PACKING, Packing())
    if not (packing.done and packing.padded_outputs):
        return []
    outputs = listed(map(repr, packing.padded_outputs))
    return [f"Padding is skipped, so its rows of {outputs} hold values with no meaning."]


def padding_advice(model: ir.Model, source: Source, batches: Sequence[Batch]) -> list[str]:
    """To drop padding, if only an output's rows for it stood in the way."""
    packing: Packing = model.meta.get(_PACKING, Packing())
    if packing.done or not packing.padded_outputs:
        return []
    output = packing.padded_outputs[0]
    share = _padded_share(Signature(source.model), output, batches)
    if share < _WORTH_ADVISING:
        return []
    return [
        f"{share:.0%} of the positions in the first batches are padding. If nothing reads their "
        f"rows of {output!r}, --drop-padding skips them, and is up to {1 / (1 - share):.2f}x "
        "faster."
    ]


def _is_default(recipe: Recipe, config: QuantizationSettings) -> bool:
    """A model whose weights are only stored small keeps its nodes, as one in plain QDQ does."""
    has_kernels = any(choice.format.ranges for choice in recipe.plan.layers.values())
    is_tuned = recipe.planner.target.tunes_kernels and config.placement == "auto"
    is_wanted = "packing" not in config.without and config.float_type == "fp32"
    return has_kernels and is_tuned and is_wanted


def _padded_share(signature: Signature, output: str, batches: Sequence[Batch]) -> float:
    padded = 0
    positions = 0
    for batch in batches:
        real = signature.padding(batch).real(output)
        padded += 0 if real is None else int((~real).sum())
        positions += max(values.size for values in batch.values())
    return padded / max(positions, 1)
