"""The .qcal file: a magic number, a JSON header, raw arrays and a checksum. See docs/qcal.md."""

import hashlib
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from quantcli.arrays import Array
from quantcli.calibration.statistics import Channels, Statistics, TensorStatistics
from quantcli.errors import InputError, first_line
from quantcli.files import atomic_write
from quantcli.numerics.histogram import Histogram

MAGIC = b"\x89QCAL\r\n\x1a"
VERSION = 1
_LENGTHS = struct.Struct("<IQ")  # the version, and the header's bytes
_CHECKSUM_BYTES = 32


def is_qcal(path: Path) -> bool:
    """By its name or its first bytes."""
    try:
        with path.open("rb") as file:
            return path.suffix.lower() == ".qcal" or file.read(len(MAGIC)) == MAGIC
    except OSError:
        return path.suffix.lower() == ".qcal"


def write_qcal(statistics: Statistics, path: Path) -> None:
    tensors, arrays = [], []
    for name, tensor in sorted(statistics.tensors.items()):
        channels, histogram = tensor.channels, tensor.histogram
        tensors.append(
            {
                "name": name,
                "batches": tensor.batches,
                "count": tensor.count,
                "non_finite": tensor.non_finite,
                "bins": len(histogram.keys),
                "channels": len(channels.low) if channels else 0,
                "channel_count": channels.count if channels else 0,
            }
        )
        arrays += [tensor.extremes.astype("<f8"), histogram.keys.astype("<u2")]
        arrays.append(histogram.counts.astype("<i8"))
        if channels:
            arrays.append(
                np.array([channels.low, channels.high, channels.total, channels.squares], "<f8")
            )
    header = {
        "fingerprint": statistics.fingerprint,
        "batches": statistics.batches,
        "random": statistics.random,
        "shapes": statistics.shapes,
        "tensors": tensors,
    }
    text = json.dumps(header, sort_keys=True).encode()
    body = b"".join(
        [MAGIC, _LENGTHS.pack(VERSION, len(text)), text, *(a.tobytes() for a in arrays)]
    )
    with atomic_write(path) as file:
        file.writelines([body, hashlib.sha256(body).digest()])


def read_qcal(path: Path) -> Statistics:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read ({error.strerror}). Check the path.") from error
    start = len(MAGIC) + _LENGTHS.size
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if not content.startswith(MAGIC) or len(content) < start:
        raise InputError(f"{path}: is not a .qcal file. Make one with `quantcli calibrate`.")
    version, length = _LENGTHS.unpack_from(content, len(MAGIC))
    body = content[:-_CHECKSUM_BYTES]
    if version > VERSION:
        raise InputError(f"{path}: has format {version}, from a later quantcli. Upgrade quantcli.")
    try:
        if hashlib.sha256(body).digest() != content[-_CHECKSUM_BYTES:]:
            raise ValueError("wrong checksum")
        return _parse(json.loads(body[start : start + length]), _Arrays(body, start + length))
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(
            f"{path}: is truncated or damaged ({first_line(error)}). Copy it again, or run "
            "`quantcli calibrate` again."
        ) from error


class _Arrays:
    def __init__(self, body: bytes, offset: int) -> None:
        self._body, self._offset = body, offset

    def take(self, dtype: str, count: object) -> Array:
        array = np.frombuffer(self._body, dtype, _whole(count), self._offset)
        self._offset += array.nbytes
        return array


def _parse(header: dict[str, Any], arrays: _Arrays) -> Statistics:
    return Statistics(
        str(header["fingerprint"]),
        {str(entry["name"]): _tensor(entry, arrays) for entry in header["tensors"]},
        tuple((_whole(number), str(digest)) for number, digest in header["batches"]),
        bool(header["random"]),
        {
            k: {shape: _whole(n) for shape, n in seen.items()}
            for k, seen in header["shapes"].items()
        },
    )


def _tensor(entry: dict[str, Any], arrays: _Arrays) -> TensorStatistics:
    extremes = arrays.take("<f8", 3 * _whole(entry["batches"])).reshape(-1, 3)
    histogram = Histogram(arrays.take("<u2", entry["bins"]), arrays.take("<i8", entry["bins"]))
    low, high, total, squares = arrays.take("<f8", 4 * _whole(entry["channels"])).reshape(4, -1)
    channels = (
        Channels(low, high, total, squares, _whole(entry["channel_count"])) if len(low) else None
    )
    counts = _whole(entry["count"]), _whole(entry["non_finite"])
    tensor = TensorStatistics(extremes, *counts, histogram, channels)
    spans = -np.inf < tensor.low <= tensor.high < np.inf
    if (
        (tensor.count and not spans)
        or (histogram.counts < 0).any()
        or (channels and not channels.count)
    ):
        raise ValueError(f"impossible statistics for {entry['name']!r}")
    return tensor


def _whole(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 2**63:
        raise ValueError(f"{value!r} is not a count")
    return value
