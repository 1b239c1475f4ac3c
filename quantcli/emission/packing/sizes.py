"""Give Shape nodes the padded sizes, so that no tensor is unpacked only to be measured."""

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.emission.packing.region import Region
from quantcli.emission.packing.rows import Rows, Size
from quantcli.graph.edit import Editor, constant, name_of
from quantcli.graph.operators import op_name

_UNKNOWN = -1


def answer_shapes(editor: Editor, region: Region, rows: Rows, value: ir.Value) -> None:
    sizes = _symbolic_shape(region, value)
    for node in value.consumers():
        if sizes is None or op_name(node) != "Shape" or node.outputs[0].is_graph_output():
            continue
        asked = sizes[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
        if asked:
            _fix_constant_sizes(editor, node.outputs[0], asked)
            node.outputs[0].replace_all_uses_with(rows.shape(asked))


def _symbolic_shape(region: Region, value: ir.Value) -> tuple[Size, ...] | None:
    positions = region.positions.get(value)
    if positions is None:
        return None
    sizes: list[Size] = []
    for axis in range(-region.tracker.rank(value), 0):
        seen = [probe.shapes[value][axis] for probe in region.probes]
        if axis in positions.tokens:
            sizes.append("rows" if axis == positions.batch else "length")
        elif axis == positions.batch and seen == [len(probe.real) for probe in region.probes]:
            sizes.append("batch")
        elif len(set(seen)) == 1:
            sizes.append(seen[0])
        else:
            return None
    return tuple(sizes)


def _fix_constant_sizes(editor: Editor, shape: ir.Value, sizes: tuple[Size, ...]) -> None:
    """An exporter may compute attention's scale from a head's width. The runtime then folds it."""
    known = np.array([size if isinstance(size, int) else _UNKNOWN for size in sizes])
    for reader in shape.consumers():
        result = reader.outputs[0]
        picked = _picked(reader, known)
        if picked is not None and (picked != _UNKNOWN).all() and not result.is_graph_output():
            result.replace_all_uses_with(editor.constant(f"{name_of(result)}_fixed", picked))


def _picked(reader: ir.Node, sizes: Array) -> Array | None:
    """What a Gather or a Slice takes from a shape."""
    given = map(constant, reader.inputs[1:])
    settings = [setting for setting in given if setting is not None]
    if len(settings) != len(reader.inputs) - 1:
        return None
    if op_name(reader) == "Gather":
        return np.asarray(sizes[settings[0]])
    if op_name(reader) == "Slice":
        start, end, *rest = (setting.item() for setting in settings)
        stride = rest[1] if len(rest) > 1 else 1
        return sizes[start:end:stride]
    return None
