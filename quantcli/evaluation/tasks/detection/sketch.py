"""Draw one model's boxes, keypoints and masks on an image, for --show-samples."""

from collections.abc import Sequence

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.tasks.detection.head import Boxes
from quantcli.evaluation.views import colour_of, enlarged, picture

_FAR = 1e4  # pixels; the pen takes no larger numbers
_MASK_OPACITY = 128


class Sketch:
    def __init__(self, pixels: Array, labels: Sequence[str], *, in_pixels: bool) -> None:
        """Places are in the image's pixels, or else in shares of its sides."""
        from PIL import ImageDraw

        original = picture(pixels)
        self.image = enlarged(original)
        self.image_size = np.array(original.size)
        self._labels = labels
        self._scale = np.array(self.image.size) / (self.image_size if in_pixels else 1)
        self._pen = ImageDraw.Draw(self.image)
        self._width = max(2, self.image.width // 160)

    def outlines(self, boxes: Boxes, corners: Array) -> None:
        """`corners` is [boxes, 4, 2]."""
        for points, number, label in zip(
            self._on_image(corners), boxes.classes, self._labels, strict=True
        ):
            colour = colour_of(int(number))
            self._pen.line([*map(tuple, points), tuple(points[0])], colour, self._width)
            self._pen.text(tuple(points.min(0) + 3), label, colour)

    def points(self, points: Array, number: int) -> None:
        radius = self._width + 1
        for x, y in self._on_image(points):
            bounds = (x - radius, y - radius, x + radius, y + radius)
            self._pen.ellipse(bounds, colour_of(number), outline="white")

    def masks(self, masks: Array, frames: Boxes | None) -> None:
        """Each fills its box in `frames`, or else the image."""
        from PIL import Image

        for number, mask in enumerate(masks):
            start = np.zeros(2, int)
            stop = np.array(self.image.size)
            if frames is not None:
                start, stop = self._on_image(frames.corners[number].reshape(2, 2)).astype(int)
            size = tuple(np.maximum(stop - start, 1).tolist())
            opacity = Image.fromarray(mask.astype(np.uint8) * _MASK_OPACITY).resize(size, 0)
            self.image.paste(colour_of(number), tuple(start.tolist()), opacity)

    def _on_image(self, points: Array) -> Array:
        placed: Array = np.nan_to_num(points * self._scale).clip(-_FAR, _FAR)
        return placed
