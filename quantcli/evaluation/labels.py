"""Read --labels, and match each label to its sample."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath

import numpy as np

from quantcli.arrays import Array
from quantcli.config.data import Delimiter
from quantcli.data.texts.columns import are_files
from quantcli.data.texts.label_table import LabelTable, read_label_table, whole_number
from quantcli.data.texts.layout import Header
from quantcli.data.texts.lines import TextFile
from quantcli.errors import InputError, first_line

_FORMS = "Give a .npy file of integers, or text with one integer or one `file,label` a line."
_STACK_ROW = re.compile(r"(.*)\[(\d+)\]")


class Labels:
    """A class number or a transcript for each sample.

    `sampled` says that the run reads only some of the data (--limit).
    """

    def __init__(
        self,
        path: Path,
        sampled: bool = False,
        encoding: str | None = None,
        delimiter: Delimiter | None = None,
        header: Header | None = None,
    ) -> None:
        self.path = path
        self._sampled = sampled
        try:
            path.open("rb").close()  # the readers of data would advise --skip-bad
            if path.suffix.lower() == ".npy":
                table = LabelTable(_read_array(path), [])
            else:
                table = read_label_table(TextFile(path, encoding), delimiter, header)
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{path}: cannot read ({error.strerror}). Check --labels.") from error
        except (ValueError, EOFError) as error:
            raise InputError(f"{path}: not labels ({first_line(error)}). {_FORMS}") from error
        self._labels = table.labels
        self._keys = table.others
        self.warnings = list(table.doubts)
        self._numbers = [whole_number(label) for label in self._labels]
        self.are_classes = None not in self._numbers
        if not self._labels or (self.are_classes and np.array(self._numbers).min() < 0):
            raise InputError(f"{path}: is empty, or has a negative label. {_FORMS}")
        files = next((keys for keys in self._keys if are_files(keys)), [])
        self._by_file: dict[tuple[str, ...], int] = {}
        for row, name in enumerate(files):
            first = self._by_file.setdefault(PurePath(name.replace("\\", "/")).parts, row)
            if self._labels[first] != self._labels[row]:
                raise InputError(f"{path}: gives {name!r} two labels. Add its folder to each row.")

    def for_samples(self, count: int, origins: Sequence[str]) -> Array:
        """The classes of `count` samples, in the order in which they were read."""
        if not self.are_classes:
            label = self._labels[self._numbers.index(None)]
            raise InputError(
                f"{self.path}: has the label {label[:60]!r}, which is not a class number. Number "
                f"the classes from 0, in the model's order. {_FORMS}"
            )
        return np.array([self._numbers[row] for row in self._rows(count, origins)], np.int64)

    def texts(self, count: int, origins: Sequence[str]) -> list[str] | None:
        """The transcripts of `count` samples; None if the labels are class numbers."""
        if self.are_classes:
            return None
        return [self._labels[row] for row in self._rows(count, origins)]

    def _rows(self, count: int, origins: Sequence[str]) -> Sequence[int]:
        if self._by_file:
            if len(origins) != count:
                raise InputError(
                    f"{self.path}: labels files, but the data's files hold several samples each. "
                    "Give one label a line, in the order of the samples."
                )
            return [self._row_of_file(origin) for origin in origins]
        if len(origins) == count and (rows := self._rows_by_id(origins)):
            return rows
        if len(self._labels) == count:
            return range(count)
        if self._sampled and len(origins) == count:
            rows = _rows_of_one_stack(origins)
            if rows and max(rows) < len(self._labels):
                return rows
        is_off_by_one = abs(len(self._labels) - count) == 1
        header = " If a header was misjudged, give --header." if is_off_by_one else ""
        raise InputError(
            f"{self.path}: has {len(self._labels):,} labels, but {count:,} samples were read. "
            "Give one label a sample, or `file,label` rows, which allow for --limit and "
            f"--skip-bad.{header}"
        )

    def _row_of_file(self, origin: str) -> int:
        """The row whose path is the longest ending of the sample's."""
        parts = Path(origin).resolve().parts, Path(origin).absolute().parts, Path(origin).parts
        endings = [path[start:] for path in parts for start in range(len(path))]
        for ending in sorted(endings, key=len, reverse=True):
            if ending in self._by_file:
                return self._by_file[ending]
        raise self._no_row(origin)

    def _rows_by_id(self, origins: Sequence[str]) -> list[int]:
        """By a column that names each sample's file, with or without its suffix."""
        paths = [PurePath(origin) for origin in origins]
        for keys in self._keys:
            rows = {key: row for row, key in enumerate(keys)}
            ids = [next((k for k in (str(p), p.name, p.stem) if k in rows), None) for p in paths]
            found = [rows[key] for key in ids if key is not None]
            if len(rows) < len(keys) or len(set(found)) < len(found):
                continue
            if len(found) == len(paths):
                return found
            # A column of row numbers may match some names by chance; other names do not.
            if found and not all(key.isdecimal() for key in keys):
                raise self._no_row(origins[ids.index(None)])
        return []

    def _no_row(self, origin: str) -> InputError:
        return InputError(f"{self.path}: has no row for {origin}. Add one, or leave that file out.")


def _rows_of_one_stack(origins: Sequence[str]) -> list[int]:
    matches = [match for origin in origins if (match := _STACK_ROW.fullmatch(origin))]
    one_stack = len(matches) == len(origins) and len({match[1] for match in matches}) == 1
    return [int(match[2]) for match in matches] if one_stack else []


def _read_array(path: Path) -> list[str]:
    array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    if array.squeeze().ndim > 1:
        raise ValueError(f"its shape is {list(array.shape)}")
    if array.dtype.kind == "U":
        return [str(text) for text in array.ravel()]
    if array.dtype.kind not in "biuf" or not (np.isfinite(array) & (array == array // 1)).all():
        raise ValueError("its values are not whole numbers")
    return [str(number) for number in array.astype(np.int64).ravel()]
