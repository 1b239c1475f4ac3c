"""The parts of a report that every command shares."""

import platform
from importlib.metadata import version

import numpy as np
import onnx
import onnxruntime as ort

from quantcli import __version__
from quantcli.calibration.statistics import Statistics
from quantcli.config import Config
from quantcli.data.stream import BatchStream
from quantcli.graph.load import Source
from quantcli.report_types import (
    FORMAT_VERSION,
    Command,
    DataInfo,
    EvaluationSource,
    ModelInfo,
    Report,
)


def new_report(command: Command, config: Config) -> Report:
    return Report(
        format_version=FORMAT_VERSION,
        command=command,
        versions={
            "quantcli": __version__,
            "onnxruntime": ort.__version__,
            "onnx": onnx.__version__,
            "onnx-ir": version("onnx-ir"),
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
        settings=config.settings(),
        warnings=[],
        passed=True,
    )


def model_info(source: Source) -> ModelInfo:
    return ModelInfo(path=str(source.path), bytes=source.bytes)


def data_info(
    stream: BatchStream | None,
    calibration_batches: int,
    evaluation_batches: int,
    evaluation_source: EvaluationSource,
) -> DataInfo:
    """Call it once the stream has been read. None stands for a run without data."""
    info = DataInfo(
        calibration_batches=calibration_batches,
        evaluation_batches=evaluation_batches,
        evaluation_source=evaluation_source,
        random=False,
        skipped=[],
        shapes={},
        notes=[],
    )
    if stream is not None:
        info["random"] = stream.random
        info["skipped"] = list(stream.skipped)
        info["shapes"] = {name: dict(seen) for name, seen in stream.shapes.items()}
        info["notes"] = list(stream.notes)
    return info


def statistics_data_info(statistics: Statistics) -> DataInfo:
    """What a .qcal file remembers of its batches."""
    info = data_info(None, len(statistics.batches), 0, "none")
    info["random"] = statistics.random
    info["shapes"] = {name: dict(seen) for name, seen in statistics.shapes.items()}
    return info
