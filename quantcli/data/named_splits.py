"""Of a data set that is stored as train, validation and test, take the split that suits the use."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from quantcli.data.reading import Reading

_SPLIT = r"(train|validation|valid|val|dev|test)(?:ing)?"
_FOLDER = re.compile(rf"{_SPLIT}(?:\d{{4}}|_[a-z]+)?", re.IGNORECASE)
_IN_TABLE_NAME = re.compile(rf"(?:^|[-_.]){_SPLIT}(?:$|[-_.])", re.IGNORECASE)


def one_split(
    source: str, paths: Sequence[Path], reading: Reading, *, are_tables: bool
) -> list[Path]:
    """`paths` are all that one --data value gave."""
    if len(paths) == 1 and not os.path.isdir(source):  # noqa: PTH112
        return list(paths)  # the user chose it
    root = _root(source, paths)
    splits: dict[str | None, list[Path]] = defaultdict(list)
    for path in paths:
        splits[_split_of(path.absolute(), root, are_tables=are_tables)].append(path)
    config = reading.config
    only_judges = source in config.eval_data and source not in config.data
    order = ("validation", "test", "train") if only_judges else ("train", "validation", "test")
    chosen = next((split for split in order if split in splits), None)
    if chosen is None:
        return list(paths)
    # Files of no split, beside no train split, may be what the user means.
    taken = list(paths) if None in splits and "train" not in splits else splits[chosen]
    if len(taken) < len(paths):
        reading.notes.append(
            f"{source}: read its {chosen} split, and passed over {len(paths) - len(taken):,} "
            "file(s) of others. For another, give its own path."
        )
    if source in config.eval_data and chosen == "train" and len(taken) < len(paths):
        reading.warnings.append(
            f"{source}: its train split is also the --eval-data. Give that another split's path."
        )
    has_test = chosen == "test" or (len(taken) == len(paths) and "test" in splits)
    if has_test and not only_judges and not _IN_TABLE_NAME.search(Path(source).name):
        reading.warnings.append(
            f"{source}: has no train split, so its test split was read. If the model is calibrated "
            "on it, a score on that split is no longer independent."
        )
    return taken


def _root(source: str, paths: Sequence[Path]) -> Path:
    folder = Path(source).expanduser().absolute()
    if os.path.isdir(folder):  # noqa: PTH112
        return folder
    return Path(os.path.commonpath([path.absolute().parent for path in paths]))


def _split_of(path: Path, root: Path, *, are_tables: bool) -> str | None:
    folders = path.parent.relative_to(root).parts if path.is_relative_to(root) else ()
    matches = [_FOLDER.fullmatch(folder) for folder in folders]
    if are_tables:
        matches.append(_IN_TABLE_NAME.search(path.stem))
    name = next((match[1].lower() for match in matches if match), None)
    return name if name in (None, "train", "test") else "validation"
