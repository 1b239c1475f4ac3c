"""The .qcal file: a magic number, a JSON header, raw arrays and a checksum. See docs/qcal.md."""

import hashlib
import json
import struct
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta

from quantcli.arrays import Array
from quantcli.calibration.statistics import Channels, Statistics, TensorStatistics
from quantcli.errors import InputError, first_line
from quantcli.files import atomic_write, refuse_lfs_pointer
from quantcli.numerics.histogram import Histogram

MAGIC = b"\x89QCAL\r\n\x1a"
VERSION = 1
_LENGTHS = struct.Struct("<IQ")  # the version, and the header's bytes
_CHECKSUM_BYTES = 32
_FIRST_BYTES = 64  # enough to tell a .qcal, or a Git LFS pointer


def is_qcal(path: Path) -> bool:
    """By its name or its first bytes."""
    try:
        with path.open("rb") as file:
            return path.suffix.lower() == ".qcal" or file.read(len(MAGIC)) == MAGIC
    except OSError:
        return path.suffix.lower() == ".qcal"


def write_qcal(statistics: Statistics, path: Path) -> None:
    tensors = []
    arrays = []
    for name, tensor in sorted(statistics.tensors.items()):
        channels = tensor.channels
        histogram = tensor.histogram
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
            arrays.append(channels.table().astype("<f8"))
    header = {
        "fingerprint": statistics.fingerprint,
        "batches": statistics.batches,
        "random": statistics.random,
        "shapes": statistics.shapes,
        "feature_maps": sorted(statistics.feature_maps),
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
        with path.open("rb") as file:
            content = file.read(_FIRST_BYTES)
            if content.startswith(MAGIC):  # any other file may be far too large to read
                content += file.read()
    except OSError as error:
        raise InputError(f"{path}: cannot read ({error.strerror}). Check the path.") from error
    start = len(MAGIC) + _LENGTHS.size
    refuse_lfs_pointer(path, content)
    if not content.startswith(MAGIC) or len(content) < start:
        raise InputError(f"{path}: is not a .qcal file. Make one with `quantcli calibrate`.")
    version, length = _LENGTHS.unpack_from(content, len(MAGIC))
    body = content[:-_CHECKSUM_BYTES]
    if version > VERSION:
        raise InputError(f"{path}: has format {version}, from a later quantcli. Upgrade quantcli.")
    try:
        if hashlib.sha256(body).digest() != content[-_CHECKSUM_BYTES:]:
            raise ValueError("wrong checksum")
        header = msgspec.convert(json.loads(body[start : start + length]), _Header)
        return _parse(header, _Arrays(body, start + length))
    except (ValueError, OverflowError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(
            f"{path}: is truncated or damaged ({first_line(error)}). Copy it again, or run "
            "`quantcli calibrate` again."
        ) from error


class _Arrays:
    def __init__(self, body: bytes, offset: int) -> None:
        self._body = body
        self._offset = offset

    @property
    def used_up(self) -> bool:
        return self._offset == len(self._body)

    def take(self, dtype: str, count: int) -> Array:
        array = np.frombuffer(self._body, dtype, count, self._offset)
        self._offset += array.nbytes
        return array


_Count: TypeAlias = Annotated[int, Meta(ge=0, lt=2**56)]  # many files add up without overflow


class _Entry(msgspec.Struct):
    name: str
    batches: _Count
    count: _Count
    non_finite: _Count
    bins: _Count
    channels: _Count
    channel_count: _Count


class _Header(msgspec.Struct):
    fingerprint: str
    batches: tuple[tuple[_Count, str], ...]
    random: bool
    shapes: dict[str, dict[str, _Count]]
    tensors: list[_Entry]
    feature_maps: frozenset[str] = frozenset()


def _parse(header: _Header, arrays: _Arrays) -> Statistics:
    tensors = {entry.name: _tensor(entry, arrays) for entry in header.tensors}
    if len(tensors) != len(header.tensors) or not arrays.used_up:
        raise ValueError("the header does not match the arrays")
    settings: dict[str, Any] = msgspec.structs.asdict(header)
    return Statistics(**{**settings, "tensors": tensors})


def _tensor(entry: _Entry, arrays: _Arrays) -> TensorStatistics:
    extremes = arrays.take("<f8", 3 * entry.batches).reshape(-1, 3)
    histogram = Histogram(arrays.take("<u2", entry.bins), arrays.take("<i8", entry.bins))
    table = arrays.take("<f8", 4 * entry.channels).reshape(4, -1)
    channels = Channels.from_table(table, entry.channel_count) if table.size else None
    counts = entry.count, entry.non_finite
    tensor = TensorStatistics(extremes, *counts, histogram, channels)
    if not _is_possible(tensor):
        raise ValueError(f"impossible statistics for {entry.name!r}")
    return tensor


def _is_possible(tensor: TensorStatistics) -> bool:
    """A checksum shows only that a file is as it was written, not that it was written well."""
    histogram = tensor.histogram
    channels = tensor.channels
    _, lows, highs = tensor.extremes.T
    if not _are_spans(lows, highs) or bool(tensor.count) != (tensor.low <= tensor.high):
        return False
    if (histogram.counts <= 0).any() or (histogram.keys[1:] <= histogram.keys[:-1]).any():
        return False
    # A subsample's weights may overshoot the count, but by less than the count itself.
    if histogram.counts.sum(dtype=float) > 2 * (tensor.count + tensor.non_finite):
        return False
    return channels is None or bool(
        channels.count
        and _are_spans(channels.low, channels.high)
        and np.isfinite([channels.total, channels.squares]).all()
        and (channels.squares >= 0).all()
    )


def _are_spans(lows: Array, highs: Array) -> bool:
    """Each pair bounds some float32 values, or stands for none."""
    largest = float(np.finfo(np.float32).max)
    empty = (lows == np.inf) & (highs == -np.inf)
    return bool((empty | ((-largest <= lows) & (lows <= highs) & (highs <= largest))).all())
