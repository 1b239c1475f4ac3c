"""Tell a segmentation data set's label maps from its photos."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from quantcli.data.conform import listed
from quantcli.data.reading import Reading

_WORDS = r"masks?|labels?|annotations?|seg|segm|segmentation\w*|gt|gtfine\w*|ground_?truth|trimaps?"
_FOLDER = re.compile(_WORDS, re.IGNORECASE)
_ENDING = re.compile(rf"[_.-]({_WORDS})$", re.IGNORECASE)  # as in 0001_mask.png
_FILES_TO_STUDY = 3


def without_label_maps(paths: Sequence[Path], reading: Reading) -> list[Path]:
    """Files of one folder, type and ending go together. Any one sign could be chance, so two of
    three must hold: they have few colours, a label map's name, or the names of other pictures.
    """
    groups: dict[tuple[Path, str, str], list[Path]] = defaultdict(list)
    for path in paths:
        match = _ENDING.search(path.stem)
        groups[path.parent, path.suffix.lower(), match[0] if match else ""].append(path)
    if len(groups) == 1:
        return list(paths)
    root = Path(os.path.commonpath([folder.absolute() for folder, _, _ in groups]))
    named = set()
    flat = set()
    for key, files in groups.items():
        folder, suffix, ending = key
        if ending or any(map(_FOLDER.fullmatch, folder.absolute().relative_to(root).parts)):
            named.add(key)
        if suffix not in (".jpg", ".jpeg") and _have_few_colours(files[:_FILES_TO_STUDY]):
            flat.add(key)
    photos = {file.stem for key in groups.keys() - named - flat for file in groups[key]}
    maps = []
    for key, files in groups.items():
        paired = 2 * sum(_ENDING.sub("", file.stem) in photos for file in files) > len(files)
        if (key in named) + (key in flat) + paired >= 2:
            maps.append(key)
    if not maps or len(maps) == len(groups):
        return list(paths)
    left_out = {file for key in maps for file in groups[key]}
    patterns = listed((f"{folder}/*{ending}{suffix}" for folder, suffix, ending in maps), 3)
    reading.warnings.append(
        f"{len(left_out):,} image(s) look like label maps, and were passed over: {patterns}. If "
        "they are samples, name them with a --data of their own."
    )
    return [path for path in paths if path not in left_out]


def _have_few_colours(files: Sequence[Path]) -> bool:
    from quantcli.data.pictures.pixels import has_few_colours  # Pillow is slow to import

    return all(map(has_few_colours, files))
