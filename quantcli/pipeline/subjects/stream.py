"""A graph with state, such as a voice detector or a denoiser, judged as it runs.

Error in the state builds up from frame to frame, which no single frame shows. So a sample is a
whole recorded sequence, and each model runs it on its own state.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.config import Config
from quantcli.data.reading import RawBatch, RawBatches, Reading
from quantcli.data.recordings import recorded_folder
from quantcli.data.sequences import RecordedSequence, Stream, recorded_stream
from quantcli.data.split import batch_digest
from quantcli.data.stream import BatchStream, Data
from quantcli.graph.load import Source
from quantcli.graph.signature import has_cache, input_ports
from quantcli.pipeline.samples import SampleSet, Traced
from quantcli.pipeline.subjects.data_paths import DataPaths, paths_in
from quantcli.pipeline.subjects.one_graph import OneGraph
from quantcli.pipeline.subjects.subject import GraphRun, OpenSession, Subject
from quantcli.runtimes import Session

if TYPE_CHECKING:  # `calibrate` judges nothing, and starts sooner without the tasks
    from quantcli.evaluation.criteria import Criteria

_MOST_FRAMES = 512  # to calibrate on, shared among the sequences


@dataclass(frozen=True)
class Streaming(OneGraph):
    """A sample holds a sequence's inputs other than its state, as [1, frames, ...].

    Data that is no recording of sequences may still calibrate it, a frame a batch.
    """

    feedback: Mapping[str, str] = field(default_factory=dict)  # a state's input: its output
    sequences: dict[str, RecordedSequence] = field(default_factory=dict)  # by a sample's digest

    feeds_are_samples = False

    def notes(self) -> Iterator[str]:
        yield f"Each model ran whole sequences on its own state: {', '.join(self.feedback)}."

    def read(self, data: Data | None, config: Config) -> SampleSet:
        frames = super().read(data, config)
        streams = _streams(self.source, data)
        if not streams:
            return frames
        recorded = [sequence for stream in streams for sequence in stream.sequences]
        reading = Reading(self.source.model, [], config)
        chosen = reading.sample(recorded)
        frames.stream.files += [sequence.path for sequence in chosen]
        return SampleSet(frames.stream, map(self._sample_of, chosen), len(chosen))

    def feeds(self, graph: Source, samples: SampleSet) -> SampleSet:
        reading = Reading(graph.model, input_ports(graph.model), self.config)
        batches = RawBatches(self._frames(samples), None)
        return SampleSet.of(BatchStream(batches, reading, str(self.root), samples.stream.random))

    def criteria(self, first: Sequence[Batch]) -> "Criteria":
        from quantcli.evaluation.measure import criteria_of

        player = _Player(self, self.open_float(self.source))
        return criteria_of(self.source, first, list(map(player.run, first)), self.config)

    def rivals(
        self, other: Self, open_own: OpenSession, open_other: OpenSession
    ) -> tuple[Session, Session]:
        return _Player(self, open_own(self.source)), _Player(self, open_other(other.source))

    def runs(self, samples: Sequence[Batch], open_session: OpenSession) -> list[GraphRun]:
        """Each sequence's first frame."""
        session = open_session(self.source)
        feeds = [next(self.play(sample, session))[0] for sample in samples]
        return [GraphRun(self.source, feeds)]

    def play(self, sample: Batch, session: Session) -> Iterator[tuple[Batch, Mapping[str, Any]]]:
        """Each frame's feed and outputs."""
        sequence = self.sequences.get(batch_digest(sample))
        return sequence.play(session.run) if sequence else iter([(sample, session.run(sample))])

    def _sample_of(self, sequence: RecordedSequence) -> Traced:
        frames = list(sequence.inputs())
        names = [name for name in frames[0] if name not in self.feedback]
        sample = {name: _over_time([x[name] for x in frames if name in x]) for name in names}
        # A graph that is fed nothing but its state differs by where that starts.
        sample = sample or {name: _over_time([array]) for name, array in frames[0].items()}
        self.sequences[batch_digest(sample)] = sequence
        return Traced(sample, [str(sequence.path)])

    def _frames(self, samples: SampleSet) -> Iterator[RawBatch]:
        """A seeded sample of each sequence's feeds, with the float model's state."""
        generator = np.random.default_rng(self.config.seed)
        session = self.open_float(self.source)
        share = -(-_MOST_FRAMES // (samples.total or 1))
        for sample, origins in samples.traced():
            sequence = self.sequences.get(batch_digest(sample))
            chosen = generator.permutation(sequence.frames if sequence else 1)[:share]
            for number, (feed, _) in enumerate(self.play(sample, session)):
                if number in chosen:
                    yield RawBatch(feed, origins)


@dataclass(frozen=True)
class _Player:
    """A session whose run is a whole sequence. It gives the outputs that are not state."""

    subject: Streaming
    session: Session

    def run(self, feed: Batch) -> dict[str, Array]:
        played = (outputs for _, outputs in self.subject.play(feed, self.session))
        first = next(played)
        states = set(self.subject.feedback.values())
        # A plain recurrent layer's state is its answer too.
        answers: dict[str, list[Array]] = {name: [] for name in first if name not in states}
        answers = answers or {name: [] for name in first}
        for outputs in chain([first], played):
            for name, frames in answers.items():
                frames.append(np.asarray(outputs[name]))
        return {name: _over_time(frames) for name, frames in answers.items()}


def with_state(subject: Subject, data: DataPaths) -> Subject:
    """A graph is a stream if the data that judges it is a recording that shows state.

    A decoder's cache is state too, but one run on a whole text shows all of its error.
    """
    if type(subject) is not OneGraph or has_cache(input_ports(subject.source.model)):
        return subject
    streams = _streams(subject.source, subject.own_data(data.judged))
    if not streams:
        return subject
    feedback = {name: output for stream in streams for name, output in stream.feedback.items()}
    return Streaming(subject.root, subject.sources, subject.config, subject.name, feedback)


def _streams(source: Source, data: Data | None) -> list[Stream]:
    names = [port.name for port in input_ports(source.model)]
    paths = [] if data is None else paths_in(data)
    folders = filter(None, (recorded_folder(path, source.path, names) for path in paths))
    return list(filter(None, map(recorded_stream, folders)))


def _over_time(frames: Sequence[Array]) -> Array:
    """As [1, frames, ...], without a frame's own leading axes of 1; end to end if they differ."""
    if any(frame.shape != frames[0].shape for frame in frames):
        return np.concatenate([frame.ravel() for frame in frames])[None]
    shape = frames[0].shape
    while len(shape) > 1 and shape[0] == 1:
        shape = shape[1:]
    return np.stack(frames).reshape(1, len(frames), *shape)
