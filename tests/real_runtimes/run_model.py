"""python run_model.py MODEL FEED_AS_JSON: print the runtime's version and the flat outputs."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

model, feed = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
arrays = {name: np.array(x["data"], x["type"]).reshape(x["shape"]) for name, x in feed.items()}
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
outputs = [output.ravel().tolist() for output in session.run(None, arrays)]
print(json.dumps({"version": onnxruntime.__version__, "outputs": outputs}))
