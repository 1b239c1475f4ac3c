"""A convolution over an image that reads several pixels of a row as channels.

The runtime's kernel pays for each tap that it fetches, and three channels leave it mostly idle.
Folded, it fetches a few wide taps and writes several pixels at once. The sums are the same.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.emission.tuning.pointwise import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from quantcli.emission.tuning.subpixel import for_each_phase
from quantcli.graph.edit import Editor, Step, constant, name_of, producer, sole_reader

# With an odd count, weights are limited so that no pairing of inputs can saturate.
_COLOURS = (1, 3)
_PIXELS = 4  # the kernel takes channels four at a time
_FETCH = 300  # a tap costs as much as this many integer products
_WIDTH = np.array([3])


@dataclass(frozen=True)
class _Fold:
    """Along a row."""

    kernel: int
    stride: int
    left: int
    right: int

    @property
    def phases(self) -> int:
        """Output pixels for each group of input pixels."""
        return _PIXELS // self.stride

    @property
    def taps_before(self) -> int:
        return -(-self.left // _PIXELS)

    @property
    def taps(self) -> int:
        last_read = _PIXELS - self.stride + self.kernel - 1 - self.left
        return self.taps_before + last_read // _PIXELS + 1

    def cost(self, colours: int, outputs: int) -> float:
        """Of an output pixel, for each row of the kernel."""
        return self.taps * (_FETCH / self.phases + _PIXELS * colours * outputs)

    def weight(self, integers: Array) -> Array:
        """[outputs, colours, rows, kernel] as [phases * outputs, colours * pixels, rows, taps]."""
        outputs, colours, rows, _ = integers.shape
        wide = np.zeros((self.phases, outputs, colours, rows, self.taps * _PIXELS), np.int8)
        for phase in range(self.phases):
            start = self.taps_before * _PIXELS - self.left + phase * self.stride
            wide[phase, ..., start : start + self.kernel] = integers
        by_tap = wide.reshape(-1, colours, rows, self.taps, _PIXELS)
        return by_tap.transpose(0, 1, 4, 2, 3).reshape(-1, colours * _PIXELS, rows, self.taps)


def fold_stem(editor: Editor, conv: ir.Node, width: int | None) -> bool:
    """`width` is the image's, where the graph fixes it. False if the node is left as it was."""
    data, weight, *bias = (producer(v, "DequantizeLinear") for v in conv.inputs if v is not None)
    rounding = sole_reader(conv.outputs[0])
    integers = constant(weight.inputs[0]) if weight else None
    if data is None or integers is None or None in bias:
        return False
    fold = _fold_that_pays(conv, integers)
    if fold is None or rounding is None or rounding.op_type != "QuantizeLinear":
        return False
    outputs, colours = integers.shape[:2]
    step = editor.steps(conv, f"{name_of(conv)}_folded")
    image, scale, zero_point = data.inputs
    sizes = step("Gather", step("Shape", image), _WIDTH) if width is None else np.array([width])
    groups = step("Div", step("Add", sizes, np.array(_PIXELS - 1)), np.array(_PIXELS))
    is_whole = width is not None and width % _PIXELS == 0
    if not is_whole:
        filler = step("Sub", step("Mul", groups, np.array(_PIXELS)), sizes)
        image = step(
            "Pad", image, step("Concat", np.zeros(7, np.int64), filler, axis=0), zero_point
        )
    folded = _as_channels(step, image, groups, colours)
    conv.replace_input_with(0, step("DequantizeLinear", folded, scale, zero_point))
    conv.replace_input_with(
        1, for_each_phase(step, conv.inputs[1], fold.phases, fold.weight(integers))
    )
    if bias:
        conv.replace_input_with(2, for_each_phase(step, conv.inputs[2], fold.phases))
    _set_window(conv, fold)

    step = editor.steps(rounding, f"{name_of(conv)}_unfolded")
    result = step("QuantizeLinear", *rounding.inputs)
    made = step("Mul", groups, np.array(fold.phases))
    shape = step("Concat", np.zeros(2, np.int64), made, np.array([outputs]), axis=0)
    result = step("Reshape", step("Transpose", result, perm=TO_CHANNELS_LAST), shape)
    margin = fold.left + fold.right - fold.kernel + fold.stride
    if not is_whole or margin < 0:
        wanted = step("Div", step("Add", sizes, np.array(margin)), np.array(fold.stride))
        result = step("Slice", result, np.array([0]), wanted, np.array([2]))
    editor.replace(rounding.outputs[0], step("Transpose", result, perm=TO_CHANNELS_FIRST))
    assert rounding.graph is not None
    rounding.graph.remove(rounding, safe=True)
    conv.outputs[0].shape = None
    return True


def _fold_that_pays(conv: ir.Node, integers: Array) -> _Fold | None:
    settings = conv.attributes
    is_dense = settings.get_int("group", 1) == 1 and set(settings.get_ints("dilations", [1])) == {1}
    is_padded_as_told = settings.get_string("auto_pad", "NOTSET") in ("NOTSET", "VALID")
    if integers.ndim != 4 or not is_dense or not is_padded_as_told:
        return None
    outputs, colours, _, kernel = integers.shape
    stride = settings.get_ints("strides", (1, 1))[1]
    _, left, _, right = settings.get_ints("pads", (0, 0, 0, 0))
    if colours not in _COLOURS or _PIXELS % stride or left + right >= kernel:
        return None
    fold = _Fold(kernel, stride, left, right)
    as_it_is = kernel * (_FETCH + (colours + 1) * outputs)
    return fold if fold.cost(colours, outputs) < as_it_is else None


def _as_channels(step: Step, image: ir.Value | None, groups: ir.Value, colours: int) -> ir.Value:
    """The last Transpose cancels the one that the runtime puts before the convolution."""
    shape = step("Concat", np.zeros(3, np.int64), groups, np.array([_PIXELS]), axis=0)
    by_group = step("Transpose", step("Reshape", image, shape), perm=[0, 2, 3, 1, 4])
    rows = step("Reshape", by_group, np.array([0, 0, 0, colours * _PIXELS]))
    return step("Transpose", rows, perm=TO_CHANNELS_FIRST)


def _set_window(conv: ir.Node, fold: _Fold) -> None:
    settings = conv.attributes
    down = settings.get_ints("strides", (1, 1))[0]
    top, _, bottom, _ = settings.get_ints("pads", (0, 0, 0, 0))
    settings.clear()
    settings.add(ir.AttrInt64s("strides", [down, 1]))
    after = fold.taps - 1 - fold.taps_before
    settings.add(ir.AttrInt64s("pads", [top, fold.taps_before, bottom, after]))
