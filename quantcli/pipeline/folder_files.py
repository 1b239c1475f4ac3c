"""Sort the files of a model's folder into those that go with the quantized model, and the rest."""

import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from quantcli.calibration.qcal import is_qcal
from quantcli.data.companions.modules import module_folders
from quantcli.data.conform import listed
from quantcli.data.readers import reader_for
from quantcli.files import is_folder, listing, require_readable
from quantcli.folders import MANIFEST
from quantcli.report.recognise import is_report

_GRAPH = re.compile(r"\.(onnx([._]data(_\d+)?|\.\w+\.data)?|ort)$")
_WEIGHTS = re.compile(
    r"\.(safetensors|bin|pth?|ckpt|h5|keras|ot|msgpack|gguf|tflite|data|pdiparams)(\.index\.json)?$"
)
# What frameworks call the file that holds a whole model.
_WHOLE_MODEL = re.compile(r"^((\w+_)?model|consolidated)\b")
_COPY_SHARE = 1 / 8  # of the graphs' bytes: what the weights take in 4 bits
_TOOLING = ("__pycache__", "node_modules")
_MAY_BE_SETTINGS = (".txt", ".npy")  # a vocabulary or a voice, as often as they are samples


@dataclass
class FolderFiles:
    """Paths are relative to `root`."""

    root: Path
    copied: list[Path] = field(default_factory=list)
    left_out: dict[str, list[Path]] = field(default_factory=dict)  # by what they are

    def copy_to(self, folder: Path) -> None:
        for name in self.copied:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.root / name, folder / name)

    def notes(self) -> Iterator[str]:
        for what, names in self.left_out.items():
            yield f"Left out of the folder, as {what}: {listed(x.as_posix() for x in names)}."


def sort_files(
    root: Path, graphs: Sequence[Path], run_inputs: Collection[Path], carried: Collection[Path]
) -> FolderFiles:
    """`graphs` are the files that are quantized, and `run_inputs` the user's samples and code.

    `carried` are copied, though they hold graphs.
    """
    files = FolderFiles(root)
    quantized = {path.resolve() for path in graphs}
    private = {path.resolve() for path in run_inputs}
    homes = {root, *(graph.parent for graph in graphs)}
    modules = [root / name for name in module_folders(root) if root / name not in homes]
    least_copy = _COPY_SHARE * sum(path.stat().st_size for path in quantized)

    def why_left_out(file: Path) -> str | None:
        if file in carried:
            return None
        if _GRAPH.search(file.name):
            return "graphs that were not quantized"
        if not private.isdisjoint([file.resolve(), *_folders_below(root, file)]):
            return "your own data"
        if any(map(file.is_relative_to, modules)):
            return None  # a module's weights are in no graph
        is_large = file.stat().st_size >= least_copy
        if _WEIGHTS.search(file.name) and (is_large or _WHOLE_MODEL.match(file.name)):
            return "other copies of the weights"
        if file.parent not in homes and reader_for(file) and file.suffix not in _MAY_BE_SETTINGS:
            return "samples"
        return None

    for file in users_files(root):
        if file.resolve() in quantized:
            continue
        if why := why_left_out(file):
            files.left_out.setdefault(why, []).append(file.relative_to(root))
        else:
            require_readable(file)
            files.copied.append(file.relative_to(root))
    return files


def users_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """All below `folder`, but for hidden ones, what quantcli wrote, and installed packages."""
    above |= {folder.resolve()}
    for path in listing(folder):
        if not is_folder(path):
            if path.is_file() and not _is_ours(path):
                yield path
        elif path.resolve() not in above and not _is_passed_over(path):
            yield from users_files(path, above)


def _is_ours(file: Path) -> bool:
    if file.suffix == ".qcal":
        return is_qcal(file)
    return file.suffix == ".checkpoint" or is_report(file)


def _is_passed_over(folder: Path) -> bool:
    names = {path.name for path in listing(folder, hidden=True)}
    return folder.name in _TOOLING or not names.isdisjoint([MANIFEST, "pyvenv.cfg"])


def _folders_below(root: Path, file: Path) -> list[Path]:
    """Those between `root` and the file."""
    return [(root / folder).resolve() for folder in file.relative_to(root).parents[:-1]]
