"""Build the exports: python -m benchmarks.exports.build --data FOLDER --out FOLDER [NAME ...]"""

import argparse
import csv
import json
import shutil
import wave
from itertools import cycle
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from optimum.exporters.onnx import main_export
from piper import PiperVoice, SynthesisConfig

VOICES = [f"en/en_US/{name}/medium/en_US-{name}-medium.onnx" for name in ("john", "ljspeech")]
INSTRUCTIONS = [
    "translate English to German: {}",
    "translate English to French: {}",
    "Rephrase: {}",
]


def sentences(data: Path, split: str, count: int) -> list[str]:
    with (data / f"stsb-{'dev' if split == 'calib' else 'test'}.csv").open() as file:
        firsts = dict.fromkeys(row[0] for row in csv.reader(file))
    usable = [s for s in firsts if 10 <= s.count(" ") <= 20 and not any(map(str.isdigit, s))]
    return np.random.default_rng(0).choice(usable, count, replace=False).tolist()


def clips(data: Path, split: str, folder: Path) -> None:
    """Neural voices: on espeak-ng's, whisper-tiny guesses, and any change alters its guesses."""
    files = (
        [hf_hub_download("rhasspy/piper-voices", v + end) for end in ("", ".json")] for v in VOICES
    )
    voices = [PiperVoice.load(model, config) for model, config in files]
    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # so that every build is the same
    for number, (text, voice) in enumerate(zip(sentences(data, split, 32), cycle(voices))):
        with wave.open(str(folder / f"{number:04}.wav"), "wb") as file:
            voice.synthesize_wav(text, file, steady)


def prompts(data: Path, split: str, folder: Path) -> None:
    lines = map(str.format, cycle(INSTRUCTIONS), sentences(data, split, 64))
    (folder / "prompts.txt").write_text("\n".join(lines))


def running_text(data: Path, split: str, folder: Path) -> None:
    part = "valid" if split == "calib" else "test"
    shutil.copy(data / f"wikitext2-{part}-head.txt", folder / "text.txt")


WORKLOADS = {
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition", clips),
    "flan-t5": ("google/flan-t5-small", "text2text-generation", prompts),
    "smollm-chat": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation", running_text),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exports.build")
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--out", type=Path, required=True, help="gets a folder a workload")
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
    options = parser.parse_args()
    for name in options.names or WORKLOADS:
        (model, task, write_samples) = WORKLOADS[name]
        out = options.out / name
        if (out / "truth.json").exists():
            continue
        for split in ("calib", "test"):
            (out / split).mkdir(parents=True, exist_ok=True)
            write_samples(options.data, split, out / split)
        main_export(model, out / "model", task=f"{task}-with-past")
        (out / "truth.json").write_text(json.dumps({"task": task}))
        print("built", out, flush=True)


if __name__ == "__main__":
    main()
