"""Preprocess as Ultralytics' predictor does, for a model that carries its metadata."""

import re
from dataclasses import replace

import onnx_ir as ir

from quantcli.data.pictures.steps import Preprocessing
from quantcli.graph.signature import output_ports

_USUAL_SIDE = 640  # YOLOv5 does not record its size


def read_ultralytics(model: ir.Model, steps: Preprocessing) -> Preprocessing | None:
    """RGB from 0 to 1, with no mean or std. None for a model from anywhere else."""
    metadata = model.metadata_props
    signed = metadata.get("author") == "Ultralytics"
    if not signed and not {"stride", "names"} <= set(metadata):
        return None
    if "task" not in metadata and all(len(port.shape or ()) == 2 for port in output_ports(model)):
        return None  # YOLOv5's classifiers have the same metadata, but ImageNet's mean and std
    sides = [int(side) for side in re.findall(r"[1-9]\d{0,5}", metadata.get("imgsz", ""))]
    size = (sides[0], sides[-1]) if sides else (_USUAL_SIDE, _USUAL_SIDE)
    if metadata.get("task") == "classify":
        return replace(steps, short_side=max(size), crop=size)
    steps = replace(steps, antialias=False)  # detectors' images are resized by OpenCV
    architecture = metadata.get("description", "") + metadata.get("head", "")
    if re.search("rt-?detr", architecture, re.IGNORECASE):
        return replace(steps, stretch=size)
    return replace(steps, letterbox=size)
