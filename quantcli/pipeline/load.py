"""Quantize a model on its way into a session."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import onnx_ir as ir
import onnxruntime as ort

from quantcli import __version__
from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.evaluation.measure import Peeked
from quantcli.files import PathLike
from quantcli.graph.load import load_model, model_files
from quantcli.graph.save import save_model
from quantcli.pipeline.build import build, finished
from quantcli.pipeline.quantize import input_files, open_data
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
    config, path = config or Config(), Path(path)
    options = session_options(config.threads) if options is None else options
    with custom_ops(config.custom_ops):
        register(current_libraries(), options)

    def start(model: ir.Model | Path) -> ort.InferenceSession:
        return open_runtime(model, str(path), options, config.provider)

    if not (
        config.mode
        or config.weights
        or config.calibration
        or config.names_data
        or config.only_converts
    ):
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


@serial_blas()
def _convert(path: Path, config: Config) -> ir.Model:
    source = load_model(path)
    with custom_ops(config.custom_ops):
        stream = open_data(source, None, config)
        built = build(source, Peeked(stream) if stream else None, config)
        return finished(built.outcome.recipe, source, config)


def _key(path: Path, config: Config) -> str:
    """By content, so that a model replaced under the same name is never taken for the old one."""
    stream = open_data(load_model(path), None, config) if config.names_data else None
    files = input_files(model_files(path), [stream] if stream else [], config)
    digest = hashlib.sha256(json.dumps([__version__, config.settings()], sort_keys=True).encode())
    for file in filter(Path.is_file, files):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:32]
