"""Make a decoder's steps to time, since fewer bits may slow its prompt and speed its steps."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.errors import InputError
from quantcli.graph.signature import (
    Port,
    cache_outputs,
    has_cache,
    ids_port,
    input_ports,
    is_cross_cache,
    output_ports,
)
from quantcli.runtimes import Session


def decoding_steps(model: ir.Model, session: Session, prompts: Sequence[Batch]) -> list[Batch]:
    """Each prompt's last token, with the rest in the cache. Empty if the model is no decoder."""
    ports = input_ports(model)
    ids, presents = ids_port(ports), cache_outputs(ports, output_ports(model))
    if ids is None or not has_cache(ports) or not presents:
        return []
    steps = []
    for prompt in prompts:
        if prompt[ids.name].ndim == 2 and prompt[ids.name].shape[1] > 1:
            with suppress(InputError):  # its inputs' names may have misled
                outputs = session.run(prompt)
                cache = {past: outputs[present] for past, present in presents.items()}
                session.run(step := _last_token(prompt, cache, ports, ids))
                steps.append(step)
    return steps


def _last_token(prompt: Batch, cache: Batch, ports: Sequence[Port], ids: Port) -> Batch:
    step = {**prompt, **cache}
    for port in ports:
        value = step[port.name]
        if port.name in cache and not is_cross_cache(port.name):
            step[port.name] = np.delete(value, -1, port.past_axis)
        elif port is ids or port.role in ("positions", "types"):
            step[port.name] = value[..., -1:].copy()
        elif port.role == "use_cache":
            step[port.name] = np.ones_like(value)
    return step
