"""One graph, as a file or in a folder. A batch is its feed, and one run answers it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.data.stream import Data
from quantcli.errors import InputError
from quantcli.graph.load import Source, load_model
from quantcli.graph.signature import has_cache, input_ports, output_ports
from quantcli.pipeline.samples import SampleSet
from quantcli.pipeline.subjects.data_paths import DataPaths, paths_in, recording_of
from quantcli.pipeline.subjects.generation.decoder import last_steps
from quantcli.pipeline.subjects.layout import only_graph
from quantcli.pipeline.subjects.subject import GraphRun, OpenSession, Subject
from quantcli.runtimes import Session

if TYPE_CHECKING:  # `calibrate` judges nothing, and starts sooner without the tasks
    from quantcli.evaluation.criteria import Criteria

_STATE_NAME = re.compile(r"(?<!hidden_)state|cache|^[hc]_?(0|in)?$", re.IGNORECASE)


@dataclass(frozen=True)
class OneGraph(Subject):
    name: str | None = None  # among a folder's other graphs

    feeds_are_samples = True

    @property
    def source(self) -> Source:
        return self.sources[0]

    def name_of(self, graph: Source) -> str | None:
        return self.name

    def notes(self) -> Iterator[str]:
        if state := _likely_state(self.source):
            yield (
                f"The input {state!r} may be state that an output feeds. If so, single batches "
                "cannot show drift: judge it on a recording from `quantcli record`."
            )

    def own_data(self, data: Data) -> Data | None:
        if self.name is None:
            return data
        return recording_of(self.source, paths_in(data)) or None

    def feeds(self, graph: Source, samples: SampleSet) -> SampleSet:
        return samples

    def criteria(self, first: Sequence[Batch]) -> "Criteria":
        from quantcli.evaluation.measure import criteria_of

        outputs = list(map(self.open_float(self.source).run, first)) if first else []
        return criteria_of(self.source, first, outputs, self.config)

    def rivals(
        self, other: Self, open_own: OpenSession, open_other: OpenSession
    ) -> tuple[Session, Session]:
        return open_own(self.source), open_other(other.source)

    def runs(self, samples: Sequence[Batch], open_session: OpenSession) -> list[GraphRun]:
        return [GraphRun(self.source, samples)]

    def runs_to_check(self, samples: Sequence[Batch], open_session: OpenSession) -> list[GraphRun]:
        """A decoder's step too, since fewer bits may slow its prompt and speed its steps."""
        runs = self.runs(samples, open_session)
        with suppress(InputError):  # it is no decoder, or its inputs' names have misled
            if steps := last_steps(self.source, open_session(self.source), samples):
                runs.append(GraphRun(self.source, steps, "step"))
        return runs

    def interface(self) -> list[str]:
        return sorted(f"{port.name} ({port.dtype})" for port in input_ports(self.source.model))


def _likely_state(source: Source) -> str | None:
    """One of several inputs, with a telling name and the type and rank of one of the outputs."""
    inputs = input_ports(source.model)
    outputs = output_ports(source.model)
    if min(len(inputs), len(outputs)) < 2 or has_cache(inputs):
        return None
    ranks = {(port.dtype, len(port.shape or ())) for port in outputs}
    for port in inputs:
        if _STATE_NAME.search(port.name) and (port.dtype, len(port.shape or ())) in ranks:
            return port.name
    return None


def find(root: Path, config: Config, data: DataPaths) -> list[Subject]:
    path = only_graph(root)
    return [OneGraph(root, (load_model(path),), config)] if path else []
