"""The floor for calibration: python -m benchmarks.float_pass WORKLOAD_FOLDER"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    session = onnxruntime.InferenceSession(
        str(folder / "model.onnx"), providers=["CPUExecutionProvider"]
    )
    for file in sorted((folder / "calib").glob("*.npz")):
        session.run(None, dict(np.load(file)))
