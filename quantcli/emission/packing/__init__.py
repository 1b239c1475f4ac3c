"""Skip padding: only real tokens pass through linear layers, norms and activations.

This is the packing of Effective Transformer and ByteTransformer (Zhai et al. 2023), in ONNX's own
operators. Attention still sees the padded layout. Real tokens get the same results as before.
"""

from collections.abc import Collection
from dataclasses import dataclass

import onnx_ir as ir

from quantcli.emission.packing.positions import End
from quantcli.emission.packing.probes import Unproved, token_inputs
from quantcli.emission.packing.region import Region
from quantcli.emission.packing.rewrite import Packer
from quantcli.graph.prepare.shapes import forget_shapes
from quantcli.runtimes.ort import OnnxRuntime


@dataclass(frozen=True)
class Packing:
    done: bool = False
    reason: str = ""  # why not
    padded_outputs: tuple[str, ...] = ()  # those with rows for padding, which packing changes


def skip_padding(
    model: ir.Model, runtime: OnnxRuntime, changes_outputs: bool, picked: Collection[End] = ()
) -> Packing:
    """Rewrite `model` in place, or leave it alone if real tokens' results might change.

    With `changes_outputs`, an output's rows for padding may get other finite values. `picked`
    names the positions that the caller reads from those outputs, padded or not. Without it,
    such a model computes every row, and only gets the faster attention.
    """
    try:
        inputs = token_inputs(model)
        region = Region(model, inputs, runtime)
    except Unproved as doubt:
        return Packing(reason=str(doubt))
    padded = tuple(region.padded_outputs)
    skips = changes_outputs or not padded
    region.tracker.picked.update(picked)
    Packer(model, inputs, region, skips=skips).run()
    forget_shapes(model)
    reason = "" if skips else f"its output {padded[0]!r} has rows for padding"
    return Packing(skips, reason, padded)
