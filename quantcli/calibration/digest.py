"""Tell batches apart by content. Calibration files store this value, so it must never change."""

import hashlib

import numpy as np

from quantcli.arrays import Batch


def batch_digest(batch: Batch) -> str:
    digest = hashlib.sha256()
    for name, value in sorted(batch.items()):
        for array in value if isinstance(value, list) else [value]:
            digest.update(ascii((name, array.dtype.name, array.shape)).encode())
            if array.dtype.kind == "O":
                digest.update(ascii(array.tolist()).encode())
            else:
                digest.update(np.ravel(array).view("B").data)
    return digest.hexdigest()[:32]
