"""What every reader is given, and what it hands back."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias, TypeVar

import numpy as np
import onnx_ir as ir

from quantcli.config.data import DataSettings
from quantcli.data.companions import Companions
from quantcli.errors import InputError
from quantcli.graph.signature import Port

MAX_ARRAY_BYTES = 4 * 2**30  # held in memory at once; a mapped file may be any size

T = TypeVar("T")


@dataclass(frozen=True)
class Embedded:
    """A file that lies inside another. It is opened and named as a `Path` is."""

    origin: str
    content: bytes

    def __str__(self) -> str:
        return self.origin

    def open(self, mode: str) -> BinaryIO:
        return io.BytesIO(self.content)


SampleFile: TypeAlias = Path | Embedded


class RawBatch(NamedTuple):
    """A batch before it is conformed, and where it (or each sample in it) came from."""

    arrays: object
    origins: Sequence[str]


class RawBatches(NamedTuple):
    batches: Iterable[RawBatch]
    total: int | None


@dataclass
class Reading:
    """The model and settings that data is read for, and what the user should hear about it."""

    model: ir.Model
    ports: list[Port]
    config: DataSettings
    model_path: Path | None = None
    prompts: bool = False  # the samples start generation, so a chat loses its last answer
    tries_samples: bool = False  # each is run by the float model before it is handed on
    files: list[Path] = field(default_factory=list)  # read beside the samples, as a tokenizer is
    sample_files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)  # warnings that put the pixel values in doubt

    @contextmanager
    def skipping_bad(self) -> Iterator[None]:
        """Around the reading of one sample: with --skip-bad, its error is only counted."""
        try:
            yield
        except InputError as error:
            if not self.config.skip_bad:
                raise
            self.skipped.append(str(error))

    def chosen(self, count: int) -> Sequence[int]:
        """The indices that --limit keeps of `count` items, in order."""
        limit = self.config.limit
        if limit is None or limit >= count:
            return range(count)
        generator = np.random.default_rng(self.config.seed)
        return sorted(generator.choice(count, limit, replace=False).tolist())

    def sample(self, items: Sequence[T]) -> list[T]:
        return [items[index] for index in self.chosen(len(items))]

    def batch_size(self, port: Port, default: int) -> int:
        fixed = fixed_batch(port)
        asked = self.config.batch_size
        if fixed and asked and fixed != asked:
            raise InputError(
                f"--batch-size {asked}: the model's input {port.name!r} has its batch fixed at "
                f"{fixed}. Leave the option out."
            )
        return fixed or asked or default

    def keeps(self, count: int, port: Port) -> bool:
        """Whether a batch of `count` samples can run; if not, the user is told."""
        fixed = fixed_batch(port)
        if fixed and count < fixed:
            self.warnings.append(
                f"{count} sample(s) were left out: they do not fill the model's fixed batch "
                f"of {fixed}."
            )
        return not fixed or count >= fixed

    def guess(self, warning: str) -> None:
        self.guesses.append(warning)
        self.warnings.append(warning)

    def unheard(self) -> "Reading":
        """For reading the same data again, without telling the user of it twice."""
        return Reading(self.model, self.ports, self.config, self.model_path, self.prompts)

    @cached_property
    def companions(self) -> Companions:
        return replace(Companions.beside(self.model_path, self.config), files=self.files)


def fixed_batch(port: Port) -> int | None:
    return port.shape[0] if port.shape and isinstance(port.shape[0], int) else None


def count_batches(samples: int, size: int, port: Port) -> int:
    """A last, short batch counts unless the model's batch is fixed."""
    return samples // size if fixed_batch(port) else -(-samples // size)


def check_size(size: int, subject: object, mend: str) -> None:
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"{subject}: needs {size / 2**30:,.1f} GiB of memory at once, over the limit of "
            f"{MAX_ARRAY_BYTES / 2**30:.0f} GiB. {mend}"
        )


def corrupt(origin: object, cause: str) -> InputError:
    return InputError(f"{origin}: {cause}. Replace or remove it, or pass --skip-bad.")
