"""The base of everything that is stored, signed or read from a user's file."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from veilfit.text import is_control


class Record(BaseModel):
    """Immutable data that is validated on the way in."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def _one_line(text: str) -> str:
    if not text.strip() or any(map(is_control, text)):
        raise ValueError("must be one line of text, without control characters")
    return text


Text = Annotated[str, Field(strict=True, max_length=200), AfterValidator(_one_line)]
