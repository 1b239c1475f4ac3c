"""Quantize a model on its way into a session."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path

import onnx_ir as ir
import onnxruntime as ort

from quantcli import __version__
from quantcli.config import Config
from quantcli.data.stream import open_batches
from quantcli.errors import InputError
from quantcli.files import PathLike
from quantcli.folders import file_digest
from quantcli.graph.load import load_model, model_files
from quantcli.graph.save import save_model
from quantcli.pipeline.fitting import Schedule, fit
from quantcli.pipeline.given import read_given
from quantcli.pipeline.inputs import named_inputs
from quantcli.pipeline.run_data import RunData
from quantcli.pipeline.subjects.one_graph import OneGraph
from quantcli.runtimes.blas import serial_blas
from quantcli.runtimes.ort.custom_ops import current_libraries, custom_ops, register
from quantcli.runtimes.ort.options import session_options
from quantcli.runtimes.ort.session import open_runtime


def load(
    path: PathLike,
    config: Config | None = None,
    *,
    cache: PathLike | None = None,
    options: ort.SessionOptions | None = None,
) -> ort.InferenceSession:
    """A ready session, with the weights converted as `config` says.

    A config that names no mode, weight type, data or statistics loads the model unchanged. In the
    `cache` folder the converted model is kept for the next load.
    """
    config = config or Config()
    path = Path(path)
    options = session_options(config.threads) if options is None else options
    with custom_ops(config.custom_ops):
        register(current_libraries(), options)

    def start(model: ir.Model | Path) -> ort.InferenceSession:
        return open_runtime(model, str(path), options, config.provider)

    if not _asks_for_conversion(config):
        if config.rules or config.include or config.exclude:
            raise InputError(
                f"{path}: the config chooses layers but no format. Set `weights` or `mode`."
            )
        # The runtime may refuse external data behind symlinks, as in a Hugging Face cache.
        files = model_files(path)
        linked = len(files) > 1 and any(file.resolve() != file.absolute() for file in files)
        return start(load_model(path).model if linked else path)
    if cache is None:
        return start(_convert(path, config))
    cached = Path(cache) / f"{_key(path, config)}.onnx"
    if cached.exists():
        with suppress(InputError):  # if it is damaged, it is made again
            return start(cached)
    save_model(_convert(path, config), cached)
    return start(cached)


def _asks_for_conversion(config: Config) -> bool:
    return bool(
        config.mode
        or config.weights
        or config.calibration
        or config.names_data
        or config.only_converts
    )


@serial_blas()
def _convert(path: Path, config: Config) -> ir.Model:
    """As `quantize` does it, with nothing set aside for a verdict."""
    subject = OneGraph(path, (load_model(path),), config)
    with custom_ops(config.custom_ops):
        data = RunData(read_given(subject, None))
        fitted = fit(subject, data, Schedule([subject], started=time.monotonic()))
    return fitted.graphs[0].model


def _key(path: Path, config: Config) -> str:
    """By content, so that a model replaced under the same name is never taken for the old one."""
    files = [*model_files(path), *named_inputs(config)]
    if config.names_data:
        files += open_batches(config.data, load_model(path).model, config, path).files
    digests = [file_digest(file) for file in files if file.is_file()]
    parts = [__version__, config.settings(), digests]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
