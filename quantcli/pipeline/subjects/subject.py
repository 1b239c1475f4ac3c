"""What every command needs to know of the thing that is quantized."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, TypeAlias

import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.data.builtin_sentences import builtin_batches
from quantcli.data.stream import Data, open_batches
from quantcli.files import is_folder
from quantcli.graph.load import Source
from quantcli.graph.segments import is_large
from quantcli.pipeline.samples import SampleSet
from quantcli.report_types import ModelInfo, Phase
from quantcli.runtimes import Session
from quantcli.runtimes.ort import OnnxRuntime

if TYPE_CHECKING:  # `calibrate` judges nothing, and starts sooner without the tasks
    from quantcli.evaluation.criteria import Criteria

OpenSession: TypeAlias = Callable[[Source], Session]


class GraphRun(NamedTuple):
    """One graph's part in answering some samples."""

    source: Source
    feeds: Sequence[Batch]  # one for each sample
    phase: Phase | None = None


@dataclass(frozen=True)
class Subject(ABC):
    """Graphs that answer a sample together, and so are judged together."""

    root: Path  # the file or folder that the user named
    sources: tuple[Source, ...]  # its .onnx files; the first takes the samples
    config: Config

    # If so, the data is read once, as it streams. If not, it is stored, and split beforehand.
    feeds_are_samples: ClassVar[bool] = False

    # Its graphs and files.

    @property
    def graphs(self) -> Sequence[Source]:
        """Those that are calibrated and quantized, in the order in which they run."""
        return self.sources

    def sources_of(self, graph: Source) -> Sequence[Source]:
        """The files in which one of `graphs` is stored."""
        return [graph]

    def name_of(self, graph: Source) -> str | None:
        """What reports call a graph; None if there can be no other."""
        return graph.path.name

    def stem_of(self, graph: Source) -> str:
        """For the names of files that belong to one graph."""
        name = self.name_of(graph) or graph.path.name
        return name.removesuffix(".onnx").replace("/", ".")

    def statistics_file(self, place: Path, graph: Source) -> Path:
        """`calibrate` writes one file, or for named graphs a folder of them."""
        return place / f"{self.stem_of(graph)}.qcal" if self.name_of(graph) else place

    @property
    def is_folder(self) -> bool:
        return is_folder(self.root)

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(file for source in self.sources for file in source.files))

    @property
    def bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    @property
    def carried_files(self) -> list[Path]:
        """Of graphs that are not quantized, and that its program cannot start without."""
        return []

    def with_sources(self, sources: Sequence[Source]) -> Self:
        """The same subject in other graphs, such as the quantized ones."""
        return replace(self, sources=tuple(sources))

    def require_runnable(self) -> None:  # noqa: B027 (most can always be run)
        """Refuse, before any data is read, a subject whose samples cannot be answered."""

    def notes(self) -> Iterator[str]:
        """What a report's reader should know of how it is run."""
        yield from ()

    def doubts(self) -> Iterator[str]:
        """Why a good score would not show a good model."""
        yield from ()

    # What each graph is fed.

    @property
    def sample_model(self) -> ir.Model:
        """The model that samples are read for."""
        return self.sources[0].model

    def own_data(self, data: Data) -> Data | None:
        """The part of the user's data that is meant for it."""
        return data

    def read(self, data: Data | None, config: Config) -> SampleSet:
        """With no `data`, the samples are those of the config's loader, or random."""
        first = self.sources[0]
        return SampleSet.of(open_batches(data, first.model, config, first.path))

    def read_to_calibrate(self, data: Data | None) -> SampleSet:
        return self.read(data, self.config)

    def read_builtin(self) -> SampleSet | None:
        """Built-in sentences, for a text model."""
        first = self.sources[0]
        stream = builtin_batches(first.model, self.config, first.path)
        return SampleSet.of(stream) if stream else None

    @abstractmethod
    def feeds(self, graph: Source, samples: SampleSet) -> SampleSet:
        """What one of `graphs` receives as the float model answers `samples`."""

    def settings(self, graph: Source) -> Config:
        """For one graph's search."""
        return self.config

    # How a sample is answered.

    def open_float(self, source: Source) -> Session:
        runtime = OnnxRuntime(source.path, self.config.provider, self.config.threads)
        return runtime.open(source.model)

    @abstractmethod
    def criteria(self, first: Sequence[Batch]) -> "Criteria":
        """What its answers are judged by, given the first samples."""

    @abstractmethod
    def rivals(
        self, other: Self, open_own: OpenSession, open_other: OpenSession
    ) -> tuple[Session, Session]:
        """Two sessions that answer a sample, the float model's and then the other's."""

    @abstractmethod
    def runs(self, samples: Sequence[Batch], open_session: OpenSession) -> list[GraphRun]:
        """The work of answering `samples`, to time or to look inside."""

    def runs_to_check(self, samples: Sequence[Batch], open_session: OpenSession) -> list[GraphRun]:
        """Those whose speed the report gives."""
        return self.runs(samples, open_session)

    @property
    def is_large(self) -> bool:
        """Whether some graph is run a block at a time."""
        return any(is_large(source.model) for source in self.sources)

    def source_of(self, phase: Phase | None) -> Source:
        """The file that runs in one phase of an answer."""
        return self.sources[0]

    def traceable(self, source: Source, phase: Phase | None) -> Source | None:
        """The graph in a form whose inner tensors can be shown; None if another phase covers it."""
        return source

    @abstractmethod
    def interface(self) -> list[str]:
        """What it takes, in words. Two subjects are compared only if this is the same."""

    # How it is written.

    def parted(self, graph: Source, model: ir.Model) -> Iterator[tuple[Source, ir.Model]]:
        """A changed copy of one of `graphs`, as a model for each file that it came in."""
        yield graph, model


def info_of(subjects: Sequence[Subject]) -> ModelInfo:
    """The subjects are those of one file or folder."""
    return ModelInfo(path=str(subjects[0].root), bytes=sum(subject.bytes for subject in subjects))


def share_of_gates(config: Config, share: float) -> Config:
    """For a graph with this share of the bytes. The gates themselves are held against the whole."""
    return replace(config, min_speedup=None, max_size=config.max_size and config.max_size * share)
