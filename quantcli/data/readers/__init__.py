"""One reader a format. A new format is one file here and one row in READERS."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from quantcli.data.readers import arrays, audio, datasets, images, onnx_tests, text
from quantcli.data.reading import RawBatches, Reading
from quantcli.graph.signature import Port


@dataclass(frozen=True)
class Reader:
    kind: str
    pattern: str  # searched in a file's name, in any letter case
    read: Callable[[Sequence[Path], Reading], RawBatches]
    suits: Callable[[Sequence[Port]], bool] = lambda ports: True  # could it feed these inputs?


READERS = (
    Reader("arrays", r"\.np[yz]$", arrays.read),
    Reader("ONNX test data", r"^input_[0-9]+\.pb$", onnx_tests.read),
    Reader(
        "images",
        r"\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m|jp2|avif)$",
        images.read,
        images.suits,
    ),
    Reader("text", r"\.(txt|csv|tsv|jsonl|ndjson)$", text.read, text.suits),
    Reader("audio", r"\.(wav|flac|og[ga]|opus|mp3)$", audio.read, audio.suits),
    Reader("data sets", r"\.(parquet|arrow)$", datasets.read, datasets.suits),
)


def reader_for(path: Path) -> Reader | None:
    return next((r for r in READERS if re.search(r.pattern, path.name, re.IGNORECASE)), None)
