"""Build workloads: python -m benchmarks.workloads --data FOLDER --out FOLDER [NAME ...]"""

import argparse
from pathlib import Path

from benchmarks.workloads import (
    edge,
    language,
    music,
    ocr,
    reading,
    speech,
    streaming,
    text,
    text_detection,
    upscaling,
    vision,
    voice,
)

BUILDERS = {
    "resnet50": vision.resnet50,
    "vit": vision.vit,
    "detr": vision.detr,
    "yolo": edge.yolo,
    "efficientnet": edge.efficientnet,
    "minilm": text.minilm,
    "distilbert": text.distilbert,
    "reranker": text.reranker,
    "ocr": ocr.ocr,
    "textdet": text_detection.textdet,
    "wav2vec2": speech.wav2vec2,
    "piper": voice.piper,
    "ner": reading.ner,
    "squad": reading.squad,
    "esrgan": upscaling.esrgan,
    "pitch": music.pitch,
    "silero": streaming.silero,
    "dtln": streaming.dtln,
    "distilgpt2": language.distilgpt2,
    "smollm": language.smollm,
    "smollm-kv": language.smollm_kv,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workloads")
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--out", type=Path, required=True, help="gets a folder a workload")
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(BUILDERS)}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BUILDERS):
        parser.error(f"no workload {', '.join(sorted(unknown))}; choose from {', '.join(BUILDERS)}")
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder; benchmarks/README.md says what it holds")
    for name in options.names or BUILDERS:
        out = options.out / name
        if not (out / "truth.json").exists():
            out.mkdir(parents=True, exist_ok=True)
            BUILDERS[name](options.data, out)
            print("built", out, flush=True)


if __name__ == "__main__":
    main()
