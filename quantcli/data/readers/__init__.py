"""One reader a format. A new format is one file here and one row in READERS."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from quantcli.data.inputs import takes_pictures, takes_sound, takes_text
from quantcli.data.readers import arrays, audio, images, onnx_tests, tables
from quantcli.data.reading import RawBatches, Reading
from quantcli.graph.signature import Port


@dataclass(frozen=True)
class Reader:
    kind: str
    pattern: str  # searched in a file's name, in any letter case
    read: Callable[[Sequence[Path], Reading], RawBatches]
    # Whether it is the usual kind for these inputs. Another is read only if there is no such kind.
    suits: Callable[[Sequence[Port]], bool] = lambda ports: True


def _takes_media_or_text(ports: Sequence[Port]) -> bool:
    return takes_text(ports) or takes_pictures(ports) or takes_sound(ports)


ARRAYS = Reader("arrays", r"\.np[yz]$", arrays.read)
TEST_DATA = Reader("ONNX test data", r"^input_[0-9]+\.pb$", onnx_tests.read)
IMAGES = Reader(
    "images",
    r"\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m|jp2|avif)$",
    images.read,
    takes_pictures,
)
TEXT = Reader("text", r"\.(txt|csv|tsv|jsonl|ndjson)$", tables.read, takes_text)
AUDIO = Reader("audio", r"\.(wav|flac|og[ga]|opus|mp3)$", audio.read, takes_sound)
DATA_SETS = Reader("data sets", r"\.(parquet|arrow)$", tables.read, _takes_media_or_text)
READERS = (ARRAYS, TEST_DATA, IMAGES, TEXT, AUDIO, DATA_SETS)

# In a folder, such files are mostly settings. They count as text only when named one by one.
_NAMED_TEXT = (".json", ".lst", ".list", ".scp")


def reader_for(path: Path, *, is_named: bool = False) -> Reader | None:
    if is_named and path.suffix.lower() in _NAMED_TEXT:
        return TEXT
    return next((r for r in READERS if re.search(r.pattern, path.name, re.IGNORECASE)), None)
