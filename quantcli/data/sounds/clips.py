"""Decode a clip at the model's rate. The only module that needs the audio extra."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from quantcli.arrays import Array
from quantcli.data.reading import Embedded, SampleFile, check_size, corrupt
from quantcli.errors import InputError, first_line, missing_extra
from quantcli.files import refuse_lfs_pointer

try:
    import soundfile
    import soxr
except (ImportError, OSError) as error:  # OSError: soundfile found no libsndfile
    raise missing_extra("Reading audio", "soundfile and soxr", "audio") from error

MAX_WHOLE_SECONDS = 120  # attention's memory grows with the square of a clip's length
MAX_CUT_SECONDS = 3600  # for a model of fixed length, which reads only the start
# What a file that was written to a pipe declares, at least: a WAV in bytes, and others in frames.
_UNKNOWN_BYTES = 0x7FFF0000
_UNKNOWN_FRAMES = 2**62
_OGG_PAGE = b"OggS\0"
_OGG_HEADER_BYTES = 27
_OGG_END_OF_STREAM = 4
_MOST_OGG_PAGE_BYTES = 65307


class _Forwards(soundfile.SoundFile):  # type: ignore[misc, unused-ignore]
    """soundfile seeks after each read, which fails at the end of a FLAC of unknown length."""

    def seekable(self) -> bool:
        return False


def clip_seconds(file: SampleFile, is_cut: bool) -> float:
    """From the header alone, if that says it. A clip past the limit is refused."""
    limit = MAX_CUT_SECONDS if is_cut else MAX_WHOLE_SECONDS
    with _opened(file) as sound:
        is_known = sound.frames < _UNKNOWN_FRAMES
        frames = sound.frames if is_known else sum(map(len, _seconds(sound, limit + 1)))
        seconds = frames / sound.samplerate
    if seconds > limit:
        length = f"is {seconds:,.0f} seconds long, over" if is_known else "is over"
        raise InputError(
            f"{file}: {length} the limit of {limit:,} seconds. Cut it into shorter clips, or pass "
            "--skip-bad."
        )
    return seconds


def load_clip(file: SampleFile, rate: int, channels: int | None, most_samples: int | None) -> Array:
    """As float32 [channels, samples]. With no `channels`, it keeps its own."""
    # A second more than is wanted, so that the resampler's edge is cut off.
    seconds = most_samples // rate + 2 if most_samples else MAX_WHOLE_SECONDS + 1
    with _opened(file) as sound:
        own_rate = sound.samplerate
        frames = min(sound.frames, seconds * own_rate)
        check_size(4 * frames * sound.channels, file, "Save it in mono, at a lower rate.")
        wave = sound.read(frames, "float32", always_2d=True)
    wave = _with_channels(wave, channels, file)
    if not np.isfinite(wave).all():
        raise corrupt(file, "holds NaN or infinity")
    if own_rate != rate:
        wave = soxr.resample(wave, own_rate, rate)
    if not wave.size:
        raise corrupt(file, "holds no sound")
    return wave[:most_samples].T


def as_clip(origin: str, samples: object, rate: int) -> Embedded:
    """A waveform that a data set holds as numbers. Its longer axis is time."""
    content = io.BytesIO()
    try:
        wave = np.asarray(samples)
        if wave.dtype.kind == "i":
            raise ValueError("they are integers, whose scale is unknown")
        if wave.ndim == 2 and len(wave) < wave.shape[1]:
            wave = wave.T
        soundfile.write(content, wave.astype(np.float32), rate, "FLOAT", format="WAV")
    except (ValueError, TypeError, IndexError, OverflowError, soundfile.LibsndfileError) as error:
        raise corrupt(origin, f"holds no waveform ({first_line(error)})") from error
    return Embedded(origin, content.getvalue())


def _with_channels(wave: Array, channels: int | None, file: SampleFile) -> Array:
    own = wave.shape[1]
    if channels in (None, own):
        return wave
    if channels == 1:
        return wave.mean(1, keepdims=True)
    if own == 1:
        return np.repeat(wave, channels or 1, axis=1)
    raise corrupt(file, f"has {own} channels, and the model takes {channels}")


def _seconds(sound: Any, most: int) -> Iterator[Array]:
    for _ in range(most):
        second = sound.read(sound.samplerate, "float32")
        if not len(second):
            return
        yield second


@contextmanager
def _opened(file: SampleFile) -> Iterator[Any]:
    try:
        with file.open("rb") as stream:
            refuse_lfs_pointer(file, stream.read(24))
            is_cut_ogg = _is_cut_ogg(stream)
            stream.seek(0)
            with _Forwards(stream) as sound:
                if is_cut_ogg or _is_cut_wav(sound.extra_info):
                    raise corrupt(file, "is cut short")
                yield sound
    except soundfile.LibsndfileError as error:
        cause = first_line(error.error_string).rstrip(".")
        raise corrupt(file, f"is damaged, or not WAV, FLAC, OGG or MP3 ({cause})") from error
    except OSError as error:
        raise corrupt(file, f"cannot be read ({error.strerror})") from error


def _is_cut_wav(log: str) -> bool:
    """libsndfile reads what there is of a WAV, and only logs that some is missing."""
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", log, re.MULTILINE)
    return sizes is not None and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_BYTES


def _is_cut_ogg(stream: BinaryIO) -> bool:
    """Whether the last page is incomplete or is not marked as last, which libsndfile lets pass."""
    stream.seek(0)
    if stream.read(len(_OGG_PAGE)) != _OGG_PAGE:
        return False
    stream.seek(max(stream.seek(0, io.SEEK_END) - _MOST_OGG_PAGE_BYTES, 0))
    page = _OGG_PAGE + stream.read().rpartition(_OGG_PAGE)[2]
    if len(page) < _OGG_HEADER_BYTES or not page[5] & _OGG_END_OF_STREAM:
        return True
    # The header ends with a count of segments, and each one's length follows.
    start = _OGG_HEADER_BYTES + page[_OGG_HEADER_BYTES - 1]
    return len(page) < start + sum(page[_OGG_HEADER_BYTES:start])
