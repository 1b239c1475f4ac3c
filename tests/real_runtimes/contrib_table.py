"""Print runtimes/ort/contrib.json: what each release added to ONNX Runtime's own operators.

    python contrib_table.py FOLDER...

Each folder is a PYTHONPATH that holds one minor release. Give them all, from the oldest supported.
"""

import json
import os
import subprocess
import sys

_DOMAIN = "com.microsoft"


def features():
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as state

    kernels = {k.op_name for k in state.get_all_opkernel_def() if k.domain == _DOMAIN}
    found = set()
    for schema in state.get_all_operator_schema():
        if schema.domain == _DOMAIN and schema.name in kernels:
            inputs = (f"input {number}" for number in range(len(schema.inputs)))
            outputs = (f"output {number}" for number in range(len(schema.outputs)))
            found |= {(schema.name, part) for part in ("", *schema.attributes, *inputs, *outputs)}
    return int(onnxruntime.__version__.split(".")[1]), sorted(found)


def table(folders):
    """By operator, the first minor release of each part. The operator itself is the part ""."""
    firsts = {}
    for folder in folders:
        environment = os.environ | {"PYTHONPATH": folder}
        minor, found = json.loads(
            subprocess.check_output([sys.executable, __file__], env=environment)
        )
        for op, part in found:
            firsts.setdefault(op, {}).setdefault(part, minor)
    oldest = min(parts[""] for parts in firsts.values())
    for op, parts in sorted(firsts.items()):
        later = {
            part: minor for part, minor in parts.items() if minor > (parts[""] if part else oldest)
        }
        if later:
            yield op, later


if __name__ == "__main__":
    if sys.argv[1:]:
        rows = (f' "{op}": {json.dumps(parts)}' for op, parts in table(sys.argv[1:]))
        print("{\n" + ",\n".join(rows) + "\n}")
    else:
        print(json.dumps(features()))
