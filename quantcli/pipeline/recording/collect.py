"""Turn the files that the program's processes left into one recording, in place."""

import hashlib
import json
import os
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from quantcli.data.recordings import MODEL_DIGEST, SEQUENCES, STREAM_INDEX


class Limits(NamedTuple):
    """For each model's single feeds, and again for its sequences."""

    seed: int
    most_files: int
    most_bytes: int


class Counts(NamedTuple):
    batches: int
    sequences: int


class _Ranked(NamedTuple):
    rank: str
    time: int
    file: Path


def collect(recording: Path, limits: Limits) -> dict[str, Counts]:
    """What each model's folder then holds, by its name. No feed is lost if this fails half way."""
    counts = {}
    for folder in sorted(recording.iterdir(), key=lambda path: path.name.rpartition("@")[::-1]):
        for draft in folder.glob(".*.part"):
            draft.unlink()
        batches = _number_batches(folder, limits)
        if not batches:
            (folder / MODEL_DIGEST).unlink(missing_ok=True)
            folder.rmdir()
            continue
        sequences = _number_sequences(folder / SEQUENCES, limits)
        name = unused_name(recording, folder.name.rpartition("@")[0])
        folder.rename(recording / name)
        counts[name] = Counts(batches, sequences)
    return counts


def unused_name(folder: Path, stem: str) -> str:
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in names if not os.path.lexists(folder / name))


def _number_batches(folder: Path, limits: Limits) -> int:
    ranked = []
    for file in folder.glob("*.npz"):
        rank, time, _ = file.name.split("-")
        ranked.append(_Ranked(rank, int(time), file))
    files = _keep_lowest(ranked, limits)
    for number, file in enumerate(files):
        file.rename(folder / f"{number:04}.npz")
    return len(files)


def _number_sequences(folder: Path, limits: Limits) -> int:
    ranked = []
    lengths = {}
    feedback: dict[str, str] = {}
    for file in sorted(folder.glob("*.frames")):
        lengths[file], links = _trim_to_whole_frames(file)
        if lengths[file] < 2:
            file.unlink()
            continue
        feedback |= links
        with file.open("rb") as frames:
            digest = hashlib.file_digest(frames, lambda: hashlib.sha256(str(limits.seed).encode()))
        ranked.append(_Ranked(digest.hexdigest(), int(file.name.split("-")[0]), file))
    files = _keep_lowest(ranked, limits)
    for number, file in enumerate(files):
        file.rename(folder / f"{number:04}.frames")
    if files:
        index = {"format": 1, "feedback": feedback, "frames": [lengths[file] for file in files]}
        (folder / STREAM_INDEX).write_text(json.dumps(index, sort_keys=True))
    return len(files)


def _trim_to_whole_frames(file: Path) -> tuple[int, dict[str, str]]:
    """A kill or a full disk may have cut the last. Gives their number, and each state's output."""
    size = file.stat().st_size
    count = 0
    end = 0
    feedback: dict[str, str] = {}
    with file.open("r+b") as frames:
        while (line := frames.readline()).endswith(b"\n"):
            header = json.loads(line)
            if frames.seek(header["bytes"], os.SEEK_CUR) > size:
                break
            count += 1
            end = frames.tell()
            feedback |= {name: link[0] for name, link in header["state"].items()}
        frames.truncate(end)
    return count, feedback


def _keep_lowest(ranked: Iterable[_Ranked], limits: Limits) -> list[Path]:
    """Delete copies, and the highest ranks past the limits. Gives the rest, oldest first."""
    kept: list[_Ranked] = []
    size = 0
    for entry in sorted(ranked):
        if kept and entry.rank == kept[-1].rank:
            entry.file.unlink()
            continue
        size += entry.file.stat().st_size
        if kept and (len(kept) == limits.most_files or size > limits.most_bytes):
            entry.file.unlink()
        else:
            kept.append(entry)
    return [entry.file for entry in sorted(kept, key=lambda entry: entry.time)]
