"""Every file that a run reads."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from quantcli.config import Config
from quantcli.data.companions import Companions
from quantcli.data.stream import BatchStream, Data
from quantcli.data.user_code import function_file
from quantcli.files import is_folder, listing
from quantcli.pipeline.folder_files import users_files
from quantcli.pipeline.subjects.data_paths import paths_in
from quantcli.pipeline.subjects.subject import Subject


def run_inputs(
    subjects: Sequence[Subject], streams: Iterable[BatchStream], config: Config
) -> Iterator[Path]:
    """Of a folder, the files that only its user's program reads count too."""
    for subject in subjects:
        yield from subject.files
        if settings := Companions.beside(subject.sources[0].path).find("config.json"):
            yield settings
    for root in dict.fromkeys(subject.root for subject in subjects if subject.is_folder):
        yield root
        yield from users_files(root)
    for stream in streams:
        yield from stream.files
    yield from named_inputs(config)


def named_inputs(config: Config) -> Iterator[Path]:
    """The files that settings name, other than data."""
    for function in filter(None, [config.loader, config.metric]):
        yield function_file(function)
    names = config.calibration, config.labels, config.tokenizer, config.preprocessor
    for name in filter(None, [*names, *config.custom_ops]):
        path = Path(name)
        if name == config.calibration and is_folder(path):
            yield from listing(path)
        else:
            yield path


def private_inputs(
    data: Data | None, streams: Iterable[BatchStream], config: Config
) -> Iterator[Path]:
    """The user's samples and code, which are no part of a model, and the folders that hold them."""
    yield from map(Path, [*config.data, *config.eval_data])
    if data is not None:
        yield from map(Path, paths_in(data))
    for stream in streams:
        yield from stream.sample_files
    yield from named_inputs(replace(config, tokenizer=None, preprocessor=None, custom_ops=()))
