"""Read --labels, and match each label to its sample."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

import numpy as np

from quantcli.arrays import Array
from quantcli.errors import InputError, first_line
from quantcli.files import read_text

_FORMS = "Give a .npy file of integers, or text with one integer or one `file,label` a line."
_INTEGER = re.compile(r"[+-]?\d{1,18}")
_STACK_ROW = re.compile(r"(.*)\[(\d+)\]")


class Labels:
    """`sampled` says that the run reads only some of the data (--limit)."""

    def __init__(self, path: Path, sampled: bool = False, encoding: str | None = None) -> None:
        self.path = path
        self._sampled = sampled
        try:
            is_array = path.suffix.lower() == ".npy"
            names, self._values = _read_array(path) if is_array else _read_text(path, encoding)
        except OSError as error:
            raise InputError(f"{path}: cannot read ({error.strerror}). Check --labels.") from error
        except (ValueError, EOFError, csv.Error) as error:
            raise InputError(f"{path}: not labels ({first_line(error)}). {_FORMS}") from error
        if not self._values.size or self._values.min() < 0:
            raise InputError(f"{path}: is empty, or has a negative label. {_FORMS}")
        self._by_file: dict[tuple[str, ...], int] = {}
        for name, label in zip(names, self._values.tolist(), strict=False):
            if self._by_file.setdefault(PurePath(name).parts, label) != label:
                raise InputError(f"{path}: gives {name!r} two labels. Add its folder to each row.")

    def for_samples(self, count: int, origins: Sequence[str]) -> Array:
        """The labels of `count` samples, in the order in which they were read."""
        if self._by_file:
            if len(origins) != count:
                raise InputError(
                    f"{self.path}: labels files, but the data's files hold several samples each. "
                    "Give one integer a line, in the order of the samples."
                )
            return np.array([self._of_file(origin) for origin in origins])
        if len(self._values) == count:
            return self._values
        if self._sampled and len(origins) == count:
            rows = _rows_of_one_stack(origins)
            if rows and max(rows) < len(self._values):
                return self._values[rows]
        raise InputError(
            f"{self.path}: has {len(self._values):,} labels, but {count:,} samples were read. "
            "Give one label a sample, or `file,label` rows, which allow for --limit and --skip-bad."
        )

    def _of_file(self, origin: str) -> int:
        """The row whose path is the longest ending of the sample's."""
        parts = Path(origin).resolve().parts, Path(origin).absolute().parts, Path(origin).parts
        endings = [path[start:] for path in parts for start in range(len(path))]
        for ending in sorted(endings, key=len, reverse=True):
            if ending in self._by_file:
                return self._by_file[ending]
        raise InputError(f"{self.path}: has no row for {origin}. Add one, or leave that file out.")


def _rows_of_one_stack(origins: Sequence[str]) -> list[int]:
    matches = [match for origin in origins if (match := _STACK_ROW.fullmatch(origin))]
    one_stack = len(matches) == len(origins) and len({match[1] for match in matches}) == 1
    return [int(match[2]) for match in matches] if one_stack else []


def _read_array(path: Path) -> tuple[list[str], Array]:
    array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    if array.dtype.kind not in "biuf" or not (np.isfinite(array) & (array == array // 1)).all():
        raise ValueError("its values are not whole numbers")
    if array.squeeze().ndim > 1:
        raise ValueError(f"its shape is {list(array.shape)}")
    return [], array.astype(np.int64).ravel()


def _read_text(path: Path, encoding: str | None) -> tuple[list[str], Array]:
    lines = csv.reader(read_text(path, encoding).splitlines())
    rows = [[cell.strip() for cell in row] for row in lines if "".join(row).strip()]
    if len(rows) > 1 and not _INTEGER.fullmatch(rows[0][-1]):
        del rows[0]  # a header
    for row in rows:
        if len(row) > 2 or len(row) != len(rows[0]) or not _INTEGER.fullmatch(row[-1]):
            raise ValueError(f"it has the row {','.join(row)[:80]!r}")
    return [row[0] for row in rows if len(row) == 2], np.array([int(row[-1]) for row in rows])
