"""Decode a clip to mono at the model's rate. The only module that needs the audio extra."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from quantcli.arrays import Array
from quantcli.data.reading import SampleFile, check_size, corrupt
from quantcli.errors import InputError, first_line, missing_extra
from quantcli.files import refuse_lfs_pointer

try:
    import soundfile
    import soxr
except (ImportError, OSError) as error:  # OSError: soundfile found no libsndfile
    raise missing_extra("Reading audio", "soundfile and soxr", "audio") from error

MAX_WHOLE_SECONDS = 120  # attention's memory grows with the square of a clip's length
MAX_CUT_SECONDS = 3600  # for a model of fixed length, which reads only the start
_UNKNOWN_BYTES = 0x7FFF0000  # a WAV that was written to a pipe declares this many or more


def clip_seconds(file: SampleFile, is_cut: bool) -> float:
    """From the header alone. A clip past the limit is refused."""
    with _opened(file) as sound:
        seconds = sound.frames / sound.samplerate
    limit = MAX_CUT_SECONDS if is_cut else MAX_WHOLE_SECONDS
    if seconds > limit:
        raise InputError(
            f"{file}: is {seconds:,.0f} seconds long, over the limit of {limit:,}. Cut it into "
            "shorter clips, or pass --skip-bad."
        )
    return seconds


def load_clip(file: SampleFile, rate: int, most_samples: int | None) -> Array:
    """The mean of the channels, as float32."""
    with _opened(file) as sound:
        own_rate, frames = sound.samplerate, sound.frames
        if most_samples:  # and a second more, so that the resampler's edge is cut off
            frames = min(frames, (most_samples // rate + 2) * own_rate)
        check_size(4 * frames * sound.channels, file, "Save it in mono, at a lower rate.")
        wave = sound.read(frames, "float32", always_2d=True).mean(1)
    if not np.isfinite(wave).all():
        raise corrupt(file, "holds NaN or infinity")
    wave = wave if own_rate == rate else soxr.resample(wave, own_rate, rate)
    if not wave.size:
        raise corrupt(file, "holds no sound")
    return wave[:most_samples]


@contextmanager
def _opened(file: SampleFile) -> Iterator[Any]:
    try:
        with file.open("rb") as stream:
            refuse_lfs_pointer(file, stream.read(24))
            stream.seek(0)
            with soundfile.SoundFile(stream) as sound:
                # libsndfile reads what there is of a WAV, and only logs that some is missing.
                sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", sound.extra_info, re.M)
                if sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_BYTES:
                    raise corrupt(file, "is cut short")
                yield sound
    except soundfile.LibsndfileError as error:
        cause = first_line(error.error_string).rstrip(".")
        raise corrupt(file, f"is damaged, or not WAV, FLAC, OGG or MP3 ({cause})") from error
    except OSError as error:
        raise corrupt(file, f"cannot be read ({error.strerror})") from error
