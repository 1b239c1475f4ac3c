"""Where a run's checkpoints lie, and what must be the same for a search to take one up."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from quantcli import __version__
from quantcli.arrays import Batch
from quantcli.calibration.checkpoint import checkpoint_path
from quantcli.config import Config
from quantcli.data.companions import Companions
from quantcli.data.split import DataSplit, batch_digest
from quantcli.files import fitted_name
from quantcli.folders import file_digest
from quantcli.graph.fingerprint import fingerprint
from quantcli.graph.load import Source
from quantcli.pipeline.inputs import named_inputs
from quantcli.pipeline.subjects.subject import Subject

# These change how a run goes or what it reports, and not what its search finds.
_MAY_CHANGE = ("resume", "time_limit", "report", "keep_failed", "show_samples", "threads")


def checkpoint_of(subject: Subject, graph: Source, output: Path, *, into_folder: bool) -> Path:
    """Those for a folder lie beside it, as it is not there until the run ends."""
    if not into_folder:
        return checkpoint_path(output)
    folder = output.resolve()
    return checkpoint_path(folder.with_name(fitted_name(folder.name, f".{subject.stem_of(graph)}")))


def search_identity(
    source: Source, first: Sequence[Batch], data_split: DataSplit, config: Config
) -> str:
    """A digest of all that decides the model. The task is recognised from the `first` batches."""
    hints = Companions.beside(source.path, as_hints=True)
    parts = {
        "version": __version__,
        "model": fingerprint(source.model),
        "hints": repr((hints.model, hints.pooling)),
        "settings": {k: v for k, v in config.settings().items() if k not in _MAY_CHANGE},
        "files": [file_digest(file) for file in named_inputs(config) if file.is_file()],
        "first": [batch_digest(batch) for batch in first],
        "data": data_split.digest,
    }
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
