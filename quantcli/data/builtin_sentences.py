"""Built-in sentences, to measure a text model by when the user gives no data."""

from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from quantcli.config.data import DataSettings
from quantcli.data.readers import text
from quantcli.data.reading import RawBatch, RawBatches, Reading, fixed_batch
from quantcli.data.stream import BatchStream
from quantcli.data.texts.tokens import can_encode
from quantcli.errors import InputError
from quantcli.files import PathLike
from quantcli.graph.signature import ids_port, input_ports, takes_padding

# Written for this project by a language model. Kinds and lengths are mixed throughout, so that
# any run of lines is varied.
_SENTENCES = Path(__file__).with_name("builtin_sentences.txt")
_BATCH = 4


def builtin_batches(
    model: ir.Model, config: DataSettings, model_path: PathLike | None, most: int | None = None
) -> BatchStream | None:
    """None unless there is a working tokenizer, and text can fill every input."""
    ports = input_ports(model)
    ids = ids_port(ports)
    if ids is None or not can_encode(ids, ports):
        return None
    # The flags that describe the user's own files do not apply.
    settings = DataSettings(
        tokenizer=config.tokenizer, max_length=config.max_length, keep_lines=True, limit=most
    )
    if takes_padding(ports) and not fixed_batch(ids):
        settings = replace(settings, batch_size=_BATCH)
    reading = Reading(model, ports, settings, None if model_path is None else Path(model_path))
    try:
        read = list(text.read([_SENTENCES], reading).batches)
    except InputError:
        if config.tokenizer:
            raise
        return None  # a file that merely lies beside the model must not stop the run
    batches = [RawBatch(arrays, [_origin(at) for at in origins]) for arrays, origins in read]
    count = sum(len(batch.origins) for batch in batches)
    reading.notes.insert(0, f"No data was given, so {count} built-in sentences stand in for it.")
    return (
        BatchStream(RawBatches(batches, len(batches)), reading, "built-in sentences")
        if batches
        else None
    )


def _origin(line: str) -> str:
    """Without the path of the installed package, which means nothing to a report's reader."""
    return line.replace(f"{_SENTENCES}:", "built-in sentence ")
