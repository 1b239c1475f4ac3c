"""The parts of a model that lie in folders of their own, beside its graphs."""

import json
from contextlib import suppress
from pathlib import Path

from quantcli.data.companions.parsing import object_in, text_of
from quantcli.errors import InputError


def module_folders(root: Path) -> list[str]:
    """As sentence-transformers' modules.json and diffusers' model_index.json list them."""
    names = []
    with suppress(InputError, ValueError, TypeError, LookupError):
        names += [str(module["path"]) for module in json.loads(text_of(root / "modules.json"))]
    with suppress(InputError):
        names += list(object_in(root / "model_index.json"))
    return names
