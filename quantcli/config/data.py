"""The settings that say where batches come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from quantcli.config.part import Amount, Count, FunctionName, NonEmptyPath, Part
from quantcli.errors import InputError

Delimiter: TypeAlias = Literal["comma", "semicolon", "tab", "bar", "space", "none"]

_Hertz = Meta(ge=1000, le=384_000, description="in hertz, from 1000 to 384000")
_PerChannel = Meta(min_length=1, description="one number, or one for each channel")


@dataclass(frozen=True, kw_only=True)
class DataSettings(Part):
    """Where batches come from, and how files become them."""

    data: Sequence[NonEmptyPath] = ()
    eval_data: Sequence[NonEmptyPath] = ()
    labels: str | None = None
    loader: FunctionName | None = None
    batch_size: Count | None = None
    limit: Count | None = None
    skip_bad: bool = False

    # By input name. A shape is spelled "1x8:128", and may change the model's own.
    random: Count | None = None
    shape: Mapping[str, str] = field(default_factory=dict, hash=False)
    range: Mapping[str, tuple[float, float]] = field(default_factory=dict, hash=False)

    # Images.
    preprocessor: str | None = None  # a preprocessor_config.json
    image_size: tuple[Count, Count] | None = None  # height, width
    fit: Literal["crop", "resize", "letterbox"] | None = None
    resize: Count | None = None  # the short side, before the crop
    mean: Annotated[Sequence[float], _PerChannel] | None = None
    std: Annotated[Sequence[Amount], _PerChannel] | None = None
    pixel_range: tuple[float, float] | None = None  # black and white, before any mean and std
    image_white: Amount | None = None  # as 16-bit and float images store it
    layout: Literal["nchw", "nhwc"] | None = None
    channel_order: Literal["rgb", "bgr"] | None = None

    # Audio.
    sample_rate: Annotated[int, _Hertz] | None = None

    # Text.
    tokenizer: str | None = None
    column: Sequence[str] = ()
    max_length: Count | None = None
    keep_lines: bool = False  # and do not join a language model's text into windows
    encoding: str | None = None
    delimiter: Delimiter | None = None
    header: Literal["yes", "no"] | None = None

    @property
    def names_data(self) -> bool:
        return bool(self.data or self.loader or self.random)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (low, high) in self.range.items():
            if low > high:
                raise InputError(f"--range {name}: {low:g} is above {high:g}. Write LOW:HIGH.")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(
                f"--encoding {self.encoding}: is not a text encoding. Give a name that Python "
                "knows, such as cp1251 or shift_jis."
            ) from None
