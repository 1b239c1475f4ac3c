"""Image classifiers and a detector, on one ImageNet picture a class."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from transformers import (
    AutoModelForImageClassification,
    DetrConfig,
    DetrForObjectDetection,
    ResNetConfig,
)

from benchmarks.workloads.folder import Batch, export, write_batches, write_truth

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
ANY_SIZE = {0: "batch", 2: "height", 3: "width"}


def pictures(data: Path) -> list[Path]:
    return sorted((data / "imagenet-sample").glob("*.jpg"))


def normalized(image: Image.Image, mean: ArrayLike, std: ArrayLike) -> Batch:
    values = (np.asarray(image, np.float32) / 255 - np.asarray(mean)) / np.asarray(std)
    return {"pixel_values": values.transpose(2, 0, 1)[None].astype(np.float32, order="C")}


def cropped(path: Path, square: bool) -> Image.Image:
    """Centre-crop to 224x224, or to the image's own aspect in steps of 32."""
    image = Image.open(path).convert("RGB")
    width, height = (224 if square else min(int(n * 0.875) // 32 * 32, 384) for n in image.size)
    left = (image.width - width) // 2
    top = (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def classifier(
    data: Path, out: Path, repo: str, mean: ArrayLike, std: ArrayLike, square: bool
) -> None:
    files = pictures(data)
    calib = files[::8]
    test = [file for file in files if file not in calib]
    write_batches(out / "calib", (normalized(cropped(file, square), mean, std) for file in calib))
    write_batches(out / "test", (normalized(cropped(file, True), mean, std) for file in test))
    model = AutoModelForImageClassification.from_pretrained(repo, attn_implementation="eager")
    example = normalized(cropped(files[0], True), mean, std)
    export(model, example, {0: "batch"} if square else ANY_SIZE, out)
    write_truth(out, "top1", labels=[int(file.name[:3]) for file in test])


def resnet50(data: Path, out: Path) -> None:
    classifier(data, out, "microsoft/resnet-50", IMAGENET_MEAN, IMAGENET_STD, square=False)


def vit(data: Path, out: Path) -> None:
    classifier(data, out, "google/vit-base-patch16-224", 0.5, 0.5, square=True)


def detector_input(path: Path) -> Batch:
    """A short side of 320 and a long one of at most 416, in steps of 32."""
    image = Image.open(path).convert("RGB")
    width, height = (min(round(10 * n / min(image.size)) * 32, 416) for n in image.size)
    return normalized(image.resize((width, height)), IMAGENET_MEAN, IMAGENET_STD)


def load_detr() -> Any:
    """Put the checkpoint's timm ResNet into Transformers' own, which needs no torchvision."""
    names = {
        r"model\.conv1\.": "model.embedder.embedder.convolution.",
        r"model\.bn1\.": "model.embedder.embedder.normalization.",
        r"\.downsample\.0\.": ".shortcut.convolution.",
        r"\.downsample\.1\.": ".shortcut.normalization.",
        **{rf"\.conv{n + 1}\.": f".layer.{n}.convolution." for n in range(3)},
        **{rf"\.bn{n + 1}\.": f".layer.{n}.normalization." for n in range(3)},
        **{rf"\.layer{n + 1}\.": f".encoder.stages.{n}.layers." for n in range(4)},
    }
    repo = "facebook/detr-resnet-50"
    config = DetrConfig.from_pretrained(repo)
    config.backbone_config = ResNetConfig(out_features=["stage4"])
    model, loading = DetrForObjectDetection.from_pretrained(
        repo,
        config=config,
        key_mapping=names,
        attn_implementation="eager",
        output_loading_info=True,
    )
    if loading["missing_keys"]:
        raise RuntimeError(f"{repo} gave no weights for {sorted(loading['missing_keys'])}")
    return model


def detr(data: Path, out: Path) -> None:
    files = pictures(data)
    write_batches(out / "calib", map(detector_input, files[::31][:32]))
    write_batches(out / "test", map(detector_input, files[15::31][:32]))
    outputs = {"logits": {0: "batch"}, "pred_boxes": {0: "batch"}}
    export(load_detr(), detector_input(files[0]), ANY_SIZE, out, outputs)
    write_truth(out, "detections")
