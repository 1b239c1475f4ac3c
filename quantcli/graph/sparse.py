"""Turn sparse initializers into plain ones: onnx-ir would drop them."""

import math

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

from quantcli.graph.protos import external_fields

_MAX_DENSE_BYTES = 1 << 30  # of a graph's sparse tensors together


def make_dense(graph: onnx.GraphProto) -> None:
    room = _MAX_DENSE_BYTES
    for sparse in graph.sparse_initializer:
        name, size = sparse.values.name, math.prod(sparse.dims)
        if any(external_fields(part) is not None for part in (sparse.values, sparse.indices)):
            raise ValueError(f"sparse tensor {name!r} has external data")
        values, places = to_array(sparse.values), to_array(sparse.indices)
        room -= size * values.itemsize
        if room < 0:
            raise ValueError(f"sparse tensors, up to {name!r}, are over 1 GB once dense")
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        flat = np.ravel_multi_index(tuple(places.T), dense.shape) if places.ndim == 2 else places
        dense.flat[flat] = values
        graph.initializer.append(from_array(dense, name))
    del graph.sparse_initializer[:]
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                make_dense(attribute.g)
