"""Every flag, declared once. Each is named for a `Config` field, which checks its value."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from quantcli.cli.parsing import Option
from quantcli.config.data import Delimiter
from quantcli.config.gates import TaskName
from quantcli.config.quantization import (
    Algorithm,
    Effort,
    FloatType,
    Method,
    Mode,
    Placement,
    WeightType,
)
from quantcli.config.targets import TargetName

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(readable=False)  # for completion only: the library has the better messages


class _Offered(click.Choice[str]):
    """Choices for the shell to complete. `Config` refuses the rest, and says what to use."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value


def _value(metavar: str, text: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": text, **more}


def _path(metavar: str, text: str, **more: Any) -> dict[str, Any]:
    return _value(metavar, text, type=PATH, **more)


def _choice(choices: Any, text: str, **more: Any) -> dict[str, Any]:
    names = get_args(choices) or choices
    return _value("NAME", text.format(", ".join(names)), type=_Offered(names), **more)


def _switch(text: str) -> dict[str, Any]:
    return {"is_flag": True, "default": None, "help": text}


_SECTIONS: dict[str, dict[str, dict[str, Any]]] = {
    "Data": {
        "data": _path(
            "SOURCE",
            "Arrays, images, audio or text: a file, folder or glob; - reads paths from standard "
            "input. Repeatable.",
            multiple=True,
        ),
        "eval-data": _path("SOURCE", "Like --data, for the verdict only.", multiple=True),
        "calibration": _path("FILE", "Statistics saved by `quantcli calibrate`."),
        "loader": _path("FILE.py:FUNCTION", "Your own reader, for any other format."),
        "batch-size": _value("N", "Samples in a batch."),
        "limit": _value("N", "Use a seeded sample of N."),
        "seed": _value("N", "Seed for --limit and --random. Default: 0."),
        "skip-bad": _switch("Pass over corrupt samples, and count them in the report."),
        "random": _value("N", "Make N random batches in place of data."),
        "shape": _value(
            "NAME=1x8:128",
            "An input's shape, for random data or the model to make; A:B is a range of sizes.",
            multiple=True,
        ),
        "range": _value("NAME=LOW:HIGH", "The bounds of a random input's values.", multiple=True),
    },
    "What to make": {
        "mode": _choice(Mode, "{}. Default: static. The others need no data."),
        "weights": _choice(WeightType, "{}. All but fp8 imply --mode weights."),
        "block-size": _value("N", "Weights in a block. Default: 32. For tensorrt, 64 or 128."),
        "target": _choice(TargetName, "Default: ort-cpu. One of {}."),
        "float-type": _choice(FloatType, "What is not quantized computes in: {}."),
        "oldest-runtime": _value("1.N", "Write only what this ONNX Runtime runs."),
        "effort": _choice(Effort, "{}. Default: balanced."),
        "placement": _choice(
            Placement, "Integer kernels where they pay (auto, the default) or on all layers."
        ),
        "drop-padding": _switch(
            "Skip padded tokens even where an output has rows for them. Those rows then hold "
            "finite values with no meaning."
        ),
        "include": _value("REGEX", "Quantize only layers that match. Repeatable.", multiple=True),
        "exclude": _value("REGEX", "Leave layers that match in float. Repeatable.", multiple=True),
        "without": _choice(Algorithm, "Turn off one of {}. Repeatable.", multiple=True),
    },
    "Ranges": {
        "method": _choice(Method, "{}. Default: auto."),
        "percentile": _value("P", "For --method percentile. Default: 99.999."),
        "averaging-constant": _value("C", "For --method moving-average. Default: 0.01."),
    },
    "Gates (exit 1 when missed)": {
        "strict": _switch("The verdict must be good."),
        "min-score": _value("PERCENT", "The task's score; 100 is the float model's answers."),
        "min-sqnr": _value("DB", "Signal-to-noise ratio of the worst output."),
        "min-agreement": _value("PERCENT", "Top-1 agreement with the float model."),
        "min-speedup": _value("RATIO", "Float latency over quantized latency."),
        "max-size": _value("MB", "Size of the model with its external data."),
        "min-metric": _value("X", "The score that --metric gives."),
        "keep-failed": _switch("Write the model even when a gate is missed."),
    },
    "Scoring": {
        "task": _choice(TaskName, "What the model does: {}. Default: auto."),
        "show-samples": _value("N", "Put the N worst samples in the HTML report. Default: 0."),
        "metric": _path(
            "FILE.py:FUNCTION", "Your own score of (inputs, float outputs, quantized outputs)."
        ),
        "labels": _path("FILE", "True classes or transcripts, to score both models against."),
    },
    "Images and audio": {
        "preprocessor": _path("FILE", "A Hugging Face preprocessor_config.json."),
        "image-size": _value("HxW", "The size that the model takes, such as 224x224."),
        "fit": _choice(("crop", "resize", "letterbox"), "How an image gets that size: {}."),
        "resize": _value("N", "The short side's length before the crop."),
        "mean": _value("R,G,B", "Subtracted from each pixel."),
        "std": _value("R,G,B", "Divides each pixel, after the mean."),
        "pixel-range": _value("LOW:HIGH", "The values of black and white: 0:255, 0:1 or -1:1."),
        "image-white": _value("N", "White in 16-bit or float images, such as 4095."),
        "layout": _choice(("nchw", "nhwc"), "Order of the axes: {}."),
        "channel-order": _choice(("rgb", "bgr"), "Order of the colours: {}."),
        "sample-rate": _value("HZ", "The audio rate that the model takes."),
    },
    "Text": {
        "tokenizer": _path("FILE", "A tokenizer.json, vocabulary or SentencePiece model."),
        "column": _value("NAME", "A column to read, or FIRST:LAST. Repeatable.", multiple=True),
        "delimiter": _choice(Delimiter, "What parts a table's columns: {}."),
        "header": _choice(("yes", "no"), "Whether a table's first row names its columns: {}."),
        "max-length": _value("N", "Cut each text to N tokens."),
        "keep-lines": _switch("Do not join a language model's text into windows."),
        "encoding": _value("NAME", "For files that are not UTF-8, -16, -32 or Windows-1252."),
    },
    "Running": {
        "threads": _value("N", "Threads for the runtime."),
        "provider": _choice(("cpu", "cuda"), "Where to run the model: {}. Default: cpu."),
        "custom-ops": _path("LIBRARY", "An operator library that the model needs.", multiple=True),
        "memory-limit": _value("MB", "Run the graph in segments whose activations fit in this."),
        "sample-limit": _value("MB", "Scratch space for layers' inputs. Default: 2048."),
        "time-limit": _value(
            "SECONDS", "Stop the search in time, and write the best model so far."
        ),
        "scheduler": _value("ADDRESS", "Calibrate on this Dask cluster."),
        "shard": _value("I/N", "Take the I-th of N shares of the data; see `quantcli merge`."),
        "resume": _switch("Continue from the checkpoint of a run that was stopped."),
    },
    "Output": {
        "report": _path("FILE", "Write a .json, .html or .md report. Repeatable.", multiple=True),
        "suffix": _value("NAME", "Write a folder's graphs as STEM_NAME.onnx, for Transformers.js."),
        "json": _switch("Print the report's JSON, and nothing else."),
        "quiet": _switch("Print only warnings and errors."),
        "config": _path("FILE", "Read settings and per-layer rules from TOML; flags win."),
    },
}
_SHORT = {"quiet": ["-q"]}
# What a first run needs. The others are shown by --help-all.
_BASIC = {
    *("data", "eval-data", "limit", "tokenizer", "preprocessor"),
    *("mode", "weights", "target", "effort", "time-limit", "threads", "shard"),
    *("strict", "min-score", "max-size", "show-samples"),
    *("report", "json"),
}

DATA = [name for name in _SECTIONS["Data"] if name not in ("eval-data", "calibration")]
DATA += [*_SECTIONS["Images and audio"], *_SECTIONS["Text"]]
RECIPE = list(_SECTIONS["What to make"])
RANGES = list(_SECTIONS["Ranges"])
GATES = [name for name in _SECTIONS["Gates (exit 1 when missed)"] if name != "keep-failed"]
GATES += _SECTIONS["Scoring"]
RUNNING = ["threads", "provider", "custom-ops"]
CALIBRATING = [*RUNNING, "memory-limit", "scheduler"]


def flags(*names: str) -> Callable[[F], F]:
    """Add the named flags, and those of the Output section, which every command has."""

    def decorate(command: F) -> F:
        for section, declared in reversed(_SECTIONS.items()):
            for name, settings in reversed(declared.items()):
                if name in names or section == "Output":
                    spellings = [*_SHORT.get(name, []), f"--{name}"]
                    option = click.option(
                        *spellings, cls=Option, section=section, basic=name in _BASIC, **settings
                    )
                    option(command)
        return command

    return decorate


def output(metavar: str, text: str) -> Callable[[F], F]:
    return click.option(
        "-o", "--output", cls=Option, section="Output", required=True, **_path(metavar, text)
    )
