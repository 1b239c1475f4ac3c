"""ONNX Runtime's quantizers on an export: python -m benchmarks.exports.peer EXPORT OUT"""

import shutil
import sys
from pathlib import Path

from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


def main(export: Path, out: Path) -> None:
    """int4 for a decoder alone, and else dynamic int8 on all but convolutions."""
    out.mkdir(exist_ok=True)
    for file in export.iterdir():
        if file.name == "model.onnx":
            quantizer = MatMulNBitsQuantizer(str(file), block_size=32, accuracy_level=4)
            quantizer.process()
            quantizer.model.save_model_to_file(str(out / file.name))
        elif file.stem in ("encoder_model", "decoder_model_merged"):
            quantize_dynamic(
                file,
                out / file.name,
                op_types_to_quantize=["Gather", "MatMul", "Transpose"],
                extra_options={"EnableSubgraph": True},
            )
        elif file.suffix != ".onnx":
            shutil.copy(file, out)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
