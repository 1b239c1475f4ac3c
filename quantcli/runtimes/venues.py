"""Where a target's models are judged: in its own runtime, as far as this machine allows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, TypeVar

import onnx_ir as ir

from quantcli.config.quantization import ONNX_RUNTIME_TARGETS, TargetName
from quantcli.errors import InputError, TargetError
from quantcli.graph.draws import is_random, with_fixed_draws
from quantcli.graph.load import load_model
from quantcli.report_types import RuntimeInfo
from quantcli.runtimes import Kernels, Runtime, Session
from quantcli.runtimes.openvino import OpenVino
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.half import with_half_rounding
from quantcli.runtimes.ort.options import simulate_quantization
from quantcli.runtimes.ort.releases import needs, release_text
from quantcli.runtimes.qnn import Qnn
from quantcli.runtimes.tensorrt import build_engine

T = TypeVar("T")


class _Extra(NamedTuple):
    title: str
    module: str
    untimed: str | None  # why it gives no speed


_EXTRAS = {
    "openvino": _Extra("OpenVINO", "openvino", None),
    "qnn": _Extra("QNN", "onnxruntime_qnn", "an emulator's speed is not the HTP's"),
    "tensorrt": _Extra("TensorRT", "tensorrt_rtx_bindings", "quantcli runs no TensorRT engine"),
}


@dataclass(frozen=True)
class Venue:
    target: TargetName
    provider: str = "cpu"
    threads: int | None = None
    computes_in_half: bool = False
    refusal: str | None = None  # what the target's runtime said, if it could not take the model

    @property
    def is_onnx_runtime(self) -> bool:
        return self.target in ONNX_RUNTIME_TARGETS

    @property
    def is_at_hand(self) -> bool:
        """Whether the target's runtime is installed, and has not refused the model."""
        extra = _EXTRAS.get(self.target)
        return extra is None or (self.refusal is None and find_spec(extra.module) is not None)

    @property
    def untimed(self) -> str | None:
        """Why there is no speed to show as the target's; None if there is."""
        if self.is_onnx_runtime:
            return None
        title, _, untimed = _EXTRAS[self.target]
        missing = f"{title} refused the model" if self.refusal else f"{title} is not installed"
        return untimed or (None if self.is_at_hand else missing)

    @property
    def doubts(self) -> list[str]:
        return [f"{_EXTRAS[self.target].title} refused the model"] if self.refusal else []

    def reference(self, label: object) -> OnnxRuntime:
        """For the float model's answers."""
        return OnnxRuntime(label, self.provider, self.threads)

    def simulator(self, label: object) -> OnnxRuntime:
        """It gives the target's results on any machine, so a search judges in it."""
        runtime = self.reference(label)
        if not self.is_onnx_runtime:
            return runtime.adjusted(simulate_quantization)
        return runtime.without_saturation() if self.target == "ort-vnni" else runtime

    def runtime(self, label: object) -> Runtime | None:
        """The target's own, if it can run models here."""
        if self.is_onnx_runtime:
            return self.reference(label)
        if not self.is_at_hand or self.target == "tensorrt":
            return None
        return (OpenVino if self.target == "openvino" else Qnn)(label, self.threads)

    def kernels(self, model: ir.Model | Path, label: object) -> Kernels | None:
        runtime = self.runtime(label)
        return runtime.kernels(model) if runtime else None

    def for_error(self, model: ir.Model | Path, label: object, kernels: Kernels | None) -> Session:
        """The session of `kernels`, unless its results would mislead."""
        model = load_model(model).model if isinstance(model, Path) else model
        simulator, draws = self.simulator(label), is_random(model)
        hides = self.computes_in_half or simulator != self.reference(label)
        if kernels and not draws and not (self.is_onnx_runtime and hides):
            return kernels.session
        model = with_half_rounding(model) if self.computes_in_half else model
        return simulator.open(with_fixed_draws(model))

    def describe(
        self, models: Sequence[ir.Model], shapes: Mapping[str, Sequence[int]], label: object
    ) -> RuntimeInfo:
        """For TensorRT it builds each model's engine, and may raise a TargetError."""
        runtime = None if any(map(is_random, models)) else self.runtime(label)
        info = (runtime or self.reference(label)).info
        if self.is_onnx_runtime:
            info["needs"] = release_text(max(needs(model)[0] for model in models))
        for model in models if self.target == "tensorrt" and self.is_at_hand else ():
            info["engine"] = build_engine(model, label, shapes)
        return info

    def trying(self, check: Callable[["Venue"], T]) -> T:
        """If the target's runtime refuses, check again without it."""
        try:
            return check(self)
        except TargetError as error:
            return check(replace(self, refusal=str(error)))

    def warnings(self) -> list[str]:
        if self.is_at_hand:
            return []
        stand_in = "The error shown is ONNX Runtime's simulation, and no speed is shown."
        if self.refusal:
            return [f"{self.refusal.rstrip('.')}. {stand_in}"]
        return [
            f"{_EXTRAS[self.target].title} is not installed. {stand_in} To check the model there: "
            f"pip install 'quantcli[{self.target}]'."
        ]

    def require_timing(self) -> None:
        """For --min-speedup, before any work is done."""
        if self.untimed:
            timed = _EXTRAS[self.target].untimed is None
            mend = (
                f"Run pip install 'quantcli[{self.target}]'" if timed else "Time it on the device"
            )
            raise InputError(
                f"--min-speedup: cannot be measured for --target {self.target}, because "
                f"{self.untimed}. {mend}, or drop the gate."
            )
