"""What the parts of `Config` share. A step's signature names the one part that it reads."""

from dataclasses import dataclass
from typing import Annotated, TypeAlias

from msgspec import Meta

from quantcli.config.values import convert_fields

# A description finishes the sentence "--flag: must be ...".
_ABOVE_ZERO = Meta(gt=0, description="above 0")
Count: TypeAlias = Annotated[int, _ABOVE_ZERO]
Amount: TypeAlias = Annotated[float, _ABOVE_ZERO]
NonEmptyPath: TypeAlias = Annotated[
    str, Meta(min_length=1, description="a path (if the path is empty, is a shell variable unset?)")
]
FunctionName: TypeAlias = Annotated[
    str, Meta(pattern=r"^.+:[^\W\d]\w*$", description="of the form FILE.py:FUNCTION")
]


@dataclass(frozen=True, kw_only=True)
class Part:
    seed: Annotated[int, Meta(ge=0, description="0 or more")] = 0

    def __post_init__(self) -> None:
        convert_fields(self, prefix="--")
