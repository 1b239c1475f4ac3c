"""The single samples of a batch: tell them apart, and take some of them."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from quantcli.arrays import Array, Batch, sample_count
from quantcli.graph.signature import Signature


def sample_digests(batch: Batch) -> list[str]:
    """The same for a sample in any batch, however far it is padded there."""
    samples = sample_count(batch)
    own = {name: value for name, value in sorted(batch.items()) if _has_rows(value, samples)}
    shared = hashlib.sha256()
    for name in sorted(batch.keys() - own.keys()):
        for array in batch[name] if isinstance(batch[name], list) else [batch[name]]:
            shared.update(_content(np.asarray(array)))
    real = Signature().padding(batch).real("")
    digests = []
    for row in range(samples):
        digest = shared.copy()
        for value in own.values():
            values = np.asarray(value[row])
            if real is not None and np.shape(value)[:2] == real.shape:
                values = values[real[row]]
            digest.update(_content(values))
        digests.append(digest.hexdigest()[:16])
    return digests


def is_by_sample(tensors: Mapping[str, Any], samples: int) -> bool:
    """Whether each has a row for each sample."""
    return all(_has_rows(value, samples) for value in tensors.values())


def rows_of(tensors: Mapping[str, Any], rows: Array, samples: int) -> dict[str, Any]:
    """Some of the samples. A tensor that they share is left whole."""
    taken = dict(tensors)
    for name, value in tensors.items():
        if _has_rows(value, samples):
            taken[name] = [value[row] for row in rows] if isinstance(value, list) else value[rows]
    return taken


def _has_rows(value: Any, samples: int) -> bool:
    if isinstance(value, list):  # of maps, as a scikit-learn classifier gives them
        return len(value) == samples and all(isinstance(row, dict) for row in value)
    return np.shape(value)[:1] == (samples,)


def _content(array: Array) -> bytes:
    return ascii(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes()
