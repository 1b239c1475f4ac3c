"""Profiles over the one planner. A new target is one file here."""

from quantcli.config.parts import TargetName
from quantcli.planning.target import Target
from quantcli.planning.targets import openvino, ort, qnn, tensorrt

TARGETS: dict[TargetName, Target] = {
    "ort-cpu": ort.CPU,
    "ort-vnni": ort.VNNI,
    "tensorrt": tensorrt.TARGET,
    "openvino": openvino.TARGET,
    "qnn": qnn.TARGET,
}
