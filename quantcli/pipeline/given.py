"""Open the samples that the caller, or else the config, gives for a subject."""

from collections.abc import Sequence
from dataclasses import replace

from quantcli.data.stream import Data
from quantcli.errors import InputError
from quantcli.pipeline.samples import SampleSet
from quantcli.pipeline.subjects.subject import Subject


def read_given(
    subject: Subject, data: Data | None, *, to_calibrate: bool = True
) -> SampleSet | None:
    """The samples that the caller gives, or else those of the config; None if there are none."""
    config = subject.config
    own = _own_data(subject, data, config.data)
    if own is None and not (config.loader or config.random):
        return None
    return subject.read_to_calibrate(own) if to_calibrate else subject.read(own, config)


def read_all_given(
    subjects: Sequence[Subject], data: Data | None, *, to_calibrate: bool = False
) -> list[tuple[Subject, SampleSet]]:
    """For a command that cannot do without samples: the subjects that have some, with them."""
    given = []
    for subject in subjects:
        subject.require_runnable()
        if samples := read_given(subject, data, to_calibrate=to_calibrate):
            given.append((subject, samples))
    if not given:
        raise InputError(
            "No data: there are no batches to run. Give samples with --data PATH, a function that "
            "yields them with --loader FILE.py:FUNCTION, or --random N for random filler."
        )
    return given


def read_held_out(subject: Subject, data: Data | None) -> SampleSet | None:
    config = subject.config
    own = _own_data(subject, data, config.eval_data)
    if own is not None:
        return subject.read(own, replace(config, limit=None, random=None))
    if config.labels:
        raise InputError(f"--labels {config.labels}: labels belong to --eval-data. Give that too.")
    return None


def _own_data(subject: Subject, data: Data | None, named: Data) -> Data | None:
    if data is None:
        return subject.own_data(named) if named else None
    return subject.own_data(data)
