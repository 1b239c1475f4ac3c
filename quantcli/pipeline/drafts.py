"""Write quantized graphs where they can be checked, and give them their name only if wanted."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import onnx_ir as ir

from quantcli.errors import InputError
from quantcli.folders import atomic_folder
from quantcli.graph.load import Source, load_model
from quantcli.graph.save import save_model
from quantcli.graph.signature import input_ports
from quantcli.graph.storage import scratch_folder
from quantcli.pipeline.folder_files import FolderFiles
from quantcli.pipeline.manifests import update_manifests
from quantcli.pipeline.variants import data_name, with_suffix


class Draft(Protocol):
    is_wanted: bool  # if it is not set by the end of the block, nothing is written

    def save(self, source: Source, model: ir.Model) -> Source:
        """Write `model` in the place of `source`, and read it back as a user would."""


class _FileDraft:
    def __init__(self, path: Path) -> None:
        self.is_wanted = False
        self._path = path

    def save(self, source: Source, model: ir.Model) -> Source:
        self.source = source
        self.model = model
        save_model(model, self._path)
        return load_model(self._path)


class _FolderDraft:
    def __init__(self, root: Path, folder: Path, suffix: str | None) -> None:
        self.is_wanted = False
        self.renamed: dict[Path, Path] = {}
        self.cache_type: str | None = None
        self._root = root
        self._folder = folder
        self._suffix = suffix

    def save(self, source: Source, model: ir.Model) -> Source:
        name = source.path.relative_to(self._root)
        new_name = with_suffix(name, self._suffix)
        if new_name in self.renamed.values():
            raise InputError(
                f"--suffix {self._suffix}: two graphs of {self._root} would be named {new_name}. "
                "Move one of them out of the folder."
            )
        self.renamed[name] = new_name
        for port in input_ports(model):
            if port.role == "cache":
                self.cache_type = str(port.dtype)
        path = self._folder / new_name
        save_model(model, path, data_name=data_name(path))
        return load_model(path)


@contextmanager
def file_draft(output: Path) -> Iterator[Draft]:
    with scratch_folder() as folder:
        draft = _FileDraft(folder / output.name)
        yield draft
    if draft.is_wanted:
        save_model(draft.model, output, keep=draft.source.files)


@contextmanager
def folder_draft(
    output: Path, files: FolderFiles, reports: Collection[Path], suffix: str | None
) -> Iterator[Draft]:
    with atomic_folder(output, reports) as folder:
        draft = _FolderDraft(files.root, folder, suffix)
        yield draft
        if draft.is_wanted:
            files.copy_to(folder)
            update_manifests(folder, draft.renamed, draft.cache_type)
        else:
            shutil.rmtree(folder)
