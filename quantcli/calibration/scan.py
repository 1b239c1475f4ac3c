"""A Scan cannot carry a sequence out of its body, so a Loop beside it runs the same steps."""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor


def shadow_loop(editor: Editor, scan: ir.Node) -> ir.Node:
    """Insert a Loop whose body is a copy of the Scan's, with the same names."""
    body = scan.attributes["body"].as_graph().clone(allow_outer_scope_values=True)
    scanned = scan.attributes["num_scan_inputs"].as_int()
    states = len(scan.inputs) - scanned
    axes = scan.attributes.get_ints("scan_input_axes", [0] * scanned)
    backwards = scan.attributes.get_ints("scan_input_directions", [0] * scanned)
    step, going = (
        ir.Value(name=editor.unique("step"), type=ir.TensorType(dtype), shape=ir.Shape([]))
        for dtype in (ir.DataType.INT64, ir.DataType.BOOL)
    )
    first = editor.make("Identity", [going], "going")
    if len(body):
        body[0].prepend(first)
    else:
        body.append(first)
    slices = [body.inputs.pop(states) for _ in range(scanned)]
    for source, old, axis, back in zip(scan.inputs[states:], slices, axes, backwards, strict=True):
        index = step
        if back:
            last = editor.constant("last", np.int64(-1))
            index = editor.before(first, "Sub", [last, step], "index")
        editor.replace(old, editor.before(first, "Gather", [source, index], "slice", axis=axis))
    while len(body.outputs) > states:
        body.outputs.pop()
    body.inputs.insert(0, going)
    body.inputs.insert(0, step)
    body.outputs.insert(0, first.outputs[0])

    shape = editor.before(scan, "Shape", [scan.inputs[states]], "shape")
    axis_index = editor.constant("axis", np.int64(axes[0]))
    steps = editor.before(scan, "Gather", [shape, axis_index], "steps")
    inputs = [steps, editor.constant("always", np.bool_(True)), *scan.inputs[:states]]
    loop = editor.make("Loop", inputs, "shadow", states, body=body)
    scan.prepend(loop)
    return loop
