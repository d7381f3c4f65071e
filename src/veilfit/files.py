"""Reading and writing users' files: documents, TOML settings, and output that is whole or absent."""

import os
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, ValidationError

from veilfit.errors import HomeError, StudyError, suggestion
from veilfit.protocol.formats import Document, faults
from veilfit.records import Record, Text

PathLike = str | os.PathLike[str]
MAX_SETTINGS_BYTES = 1_000_000

D = TypeVar("D", bound=Document)
R = TypeVar("R", bound=Record)
Location = tuple[int | str, ...]


def read_bytes(path: PathLike, most: int) -> bytes:
    """At most one byte more than `most`, so that a caller can refuse a huge file without reading it."""
    try:
        with Path(path).open("rb") as file:
            return file.read(most + 1)
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def load(kind: type[D], source: D | PathLike) -> D:
    return source if isinstance(source, Document) else kind.from_json(read_bytes(source, kind.max_bytes), str(source))


def read_toml(path: PathLike) -> dict[str, Any]:
    raw = read_bytes(path, MAX_SETTINGS_BYTES)
    if len(raw) > MAX_SETTINGS_BYTES:
        raise StudyError(f"{path} is larger than {MAX_SETTINGS_BYTES:,} bytes. Check the path.")
    try:
        return tomllib.loads(raw.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise StudyError(f"{path} is not TOML in UTF-8: {error}. Correct it, or check the path.") from None


def labels(value: object) -> object:
    """Lists of levels or codes as text, since TOML lets each be written as a number or a boolean."""
    if isinstance(value, dict):
        return {key: labels(each) for key, each in value.items()}
    if isinstance(value, list):
        return [str(each).lower() if isinstance(each, int | float) else each for each in value]
    return value


Labels = Annotated[tuple[Text, ...], BeforeValidator(labels)]


def validated(
    kind: type[R],
    fields: dict[str, Any],
    source: object,
    keys_at: Callable[[Location], list[str]] | None = None,
) -> R:
    """Reports every mistake in a hand-written file by its key."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        lines = []
        for path, cause in faults(error):
            if cause == "Extra inputs are not permitted":
                known = keys_at(path) if keys_at else list(kind.model_fields)
                cause = "unknown key." + (suggestion(str(path[-1]), known) or f" The keys are {', '.join(known)}.")
            cause = cause.replace("Field required", "this key is required").replace("Input should", "should")
            lines.append(f"  {'.'.join(map(str, path))}{': ' if path else ''}{cause.replace('valid tuple', 'list')}")
        raise StudyError("\n".join([f"Correct {source}:", *lines])) from None


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise HomeError(f"{path} exists already. Move it away, or choose another name.") from None
    except OSError as error:
        raise HomeError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def require_free(path: PathLike) -> None:
    """For use before work whose result could not then be written."""
    with writing(path):
        if Path(path).exists():
            raise FileExistsError
        tempfile.TemporaryFile(dir=Path(path).parent).close()


def write_secret(path: PathLike, text: str) -> None:
    """Creates the file exclusively, with mode 0600, so that a kill leaves all of it or none."""
    with (
        writing(path),
        tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=Path(path).parent, prefix=".") as draft,
    ):
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)


def write_new(path: PathLike, text: str) -> None:
    """Never overwrites. Writing the same text again is allowed, so that a command can be rerun."""
    target, content = Path(path), text.encode()
    with writing(path):
        if target.is_file() and content.startswith(read_bytes(target, len(content))):
            # A kill may have left a part of this very text.
            target.write_bytes(content)
            return
        with target.open("xb") as file:
            file.write(content)
