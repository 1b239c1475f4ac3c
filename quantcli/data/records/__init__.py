"""Files of rows with named cells: CSV, JSON Lines, Parquet and Arrow, behind one protocol."""

from pathlib import Path

from quantcli.data.reading import Reading
from quantcli.data.records.delimited import open_delimited
from quantcli.data.records.json_lines import JsonLines
from quantcli.data.records.record import Records
from quantcli.data.texts.lines import open_text

ARROW_SUFFIXES = (".parquet", ".arrow")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def open_records(path: Path, reading: Reading) -> Records:
    suffix = path.suffix.lower()
    if suffix in ARROW_SUFFIXES:
        from quantcli.data.records.arrow import ArrowFile  # an extra

        return ArrowFile(path)
    file = open_text(path, reading)
    if suffix in JSON_SUFFIXES:
        return JsonLines(file)
    return open_delimited(file, reading)
