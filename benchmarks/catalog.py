"""The peers that each workload is measured beside."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Peers:
    fastest: str  # pace is measured against this one
    minmax: str | None = None  # ONNX Runtime's static quantizer at its best
    nncf: str | None = None  # the more accurate of NNCF's two settings

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name in (self.fastest, self.minmax, self.nncf) if name))


PEERS = {
    "sample": Peers("ort-tuned", "ort-tuned", "nncf-7bit"),
    "resnet50": Peers("ort-tuned", "ort-tuned", "nncf"),
    "minilm": Peers("ort-dynamic", "ort-matmul", "nncf"),
    "distilbert": Peers("ort-dynamic", "ort-matmul", "nncf-7bit"),
    "vit": Peers("ort-dynamic", "ort-matmul", "nncf-7bit"),
    "ocr": Peers("ort-tuned", "ort-tuned", "nncf-7bit"),
    "smollm": Peers("ort-int4"),
    "smollm-kv": Peers("ort-int4"),
    "detr": Peers("ort-tuned", "ort-tuned"),
    "reranker": Peers("ort-dynamic", "ort-matmul"),
    "wav2vec2": Peers("ort-matmul", "ort-matmul"),
    "yolo": Peers("ort-tuned", "ort-tuned", "nncf"),
    "efficientnet": Peers("ort-tuned", "ort-tuned", "nncf"),
}
CORE = ["resnet50", "minilm", "distilbert", "vit", "ocr"]

BASELINE = "baseline"  # the default model of the quantcli that --baseline names
# The verdict must be right on good models and on ruined ones, so these are not the best peers.
VERDICT_PEERS = {
    "minilm": ["ort-default", "ort-dynamic", BASELINE],
    "yolo": ["ort-default", "ort-tuned", BASELINE],
    "ocr": ["ort-default", "ort-tuned", BASELINE],
    "reranker": ["ort-default", "ort-dynamic", BASELINE],
    "efficientnet": ["ort-default", "ort-tuned", BASELINE],
    "textdet": ["ort-default", "ort-tuned", BASELINE],
    "distilbert": ["ort-default", "ort-dynamic", BASELINE],
    "detr": ["ort-default", "ort-matmul"],
    "distilgpt2": ["ort-default", "ort-dynamic"],
    "piper": ["ort-default", "ort-matmul"],
    "ner": ["ort-default", "ort-dynamic", "rounded-10bit"],
    "squad": ["ort-default", "ort-dynamic", "rounded-14bit"],
    "esrgan": ["rounded-4bit", "ort-tuned", "rounded-10bit"],
    "pitch": ["rounded-4bit", "rounded-10bit", "rounded-14bit"],
    "silero": ["rounded-3bit", "rounded-4bit", "rounded-10bit"],
    "dtln": ["rounded-4bit", "ort-dynamic", "rounded-10bit"],
    "wav2vec2": ["ort-default", "ort-matmul"],
    "resnet50": ["ort-default", "ort-tuned"],
}
