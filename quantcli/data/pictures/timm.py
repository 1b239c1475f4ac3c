"""Preprocess as timm does for evaluation, by a model's `pretrained_cfg`."""

import math
from dataclasses import replace
from pathlib import Path

from quantcli.data.companions.processors import TimmConfig
from quantcli.data.pictures.steps import FILTERS, Preprocessing
from quantcli.data.reading import Reading


def timm_steps(
    path: Path, config: TimmConfig, steps: Preprocessing, side: int | None, reading: Reading
) -> Preprocessing:
    """`side` is the height that the model or a flag sets, if any."""
    size = config.input_size[1:]
    share = config.crop_pct
    if config.test_input_size and side == config.test_input_size[1] != size[0]:
        size = config.test_input_size[1:]
        share = config.test_crop_pct or share
    steps = replace(
        steps,
        resample=[name.lower() for name in FILTERS].index(config.interpolation),
        crop=size,
        crop_rounds=True,
        mean=config.mean,
        std=config.std,
    )
    height, width = (math.floor(length / share) for length in size)
    if config.crop_mode == "squash":
        return replace(steps, stretch=(height, width))
    if config.crop_mode != "center":
        reading.warnings.append(
            f"{path}: crop_mode {config.crop_mode!r} not applied. Use --loader to match it exactly."
        )
    return replace(steps, short_side=max(height, width))
