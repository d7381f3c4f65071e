"""Reading and writing users' files: documents, TOML settings, and output that is whole or absent."""

import itertools
import os
import re
import sys
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, ValidationError

from veilfit.errors import HomeError, StudyError, suggestion
from veilfit.protocol.faults import UNKNOWN_KEY, Fault, faults
from veilfit.protocol.formats import Document
from veilfit.records import Record, Text

PathLike = str | os.PathLike[str]
MAX_SETTINGS_BYTES = 1_000_000
MAX_SETTINGS_DEPTH = 8
MAX_SETTINGS_ENTRIES = 50_000
_FAULTS_SHOWN = 20
# Closing quotes are optional, so that an unclosed string cannot make the search quadratic.
_TOML_TEXT = re.compile(
    r"#[^\n]*"
    r'|"""(?:\\.|[^"\\]|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r'|"(?:\\.|[^"\\\n])*+"?'
    r"|'[^'\n]*+'?",
    re.DOTALL,
)
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{MAX_SETTINGS_DEPTH}}}")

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
        text = raw.decode("utf-8-sig")
        _require_modest(text, path)
        return tomllib.loads(text)
    except ValueError as error:
        raise StudyError(f"{path} is not TOML in UTF-8: {error}. Correct it, or check the path.") from None


def _require_modest(toml: str, path: PathLike) -> None:
    """tomllib's memory grows with the square of a key's depth, and by a kilobyte for each table."""
    outline = _TOML_TEXT.sub("_", toml)
    depths = itertools.accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", outline))
    if _DEEP_KEY.search(outline) or max(depths, default=0) > MAX_SETTINGS_DEPTH:
        raise StudyError(
            f"{path} nests keys or brackets more than {MAX_SETTINGS_DEPTH} deep. Correct it, or check the path."
        )
    if sum(map(outline.count, "=.,[")) > MAX_SETTINGS_ENTRIES:
        raise StudyError(
            f"{path} has more than {MAX_SETTINGS_ENTRIES:,} keys and values. Shorten it, or check the path."
        )


def labels(value: object) -> object:
    """Lists of levels or codes as text, since TOML lets each be written as a number or a boolean."""
    if isinstance(value, dict):
        return {key: labels(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [str(label).lower() if isinstance(label, int | float) else label for label in value]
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
        mistakes, lines = faults(error), []
        for path, cause in mistakes[:_FAULTS_SHOWN]:
            if cause == UNKNOWN_KEY:
                known = keys_at(path) if keys_at else list(kind.model_fields)
                cause += "." + (suggestion(str(path[-1]), known) or f" The keys are {', '.join(known)}.")
            lines.append(f"  {Fault(path, cause)}")
        if len(mistakes) > _FAULTS_SHOWN:
            lines.append(f"  and {len(mistakes) - _FAULTS_SHOWN:,} more")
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


def write_secret(path: PathLike, text: str, *, replace: bool = False) -> None:
    """Creates the file exclusively, or replaces it, with mode 0600, so that a kill leaves all of it or none."""
    target = Path(path)
    with writing(path):
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(text.encode())
                file.flush()
                _sync(descriptor)
            if replace:
                Path(draft).replace(target)
            else:
                _name_exclusively(Path(draft), target)
        finally:
            Path(draft).unlink(missing_ok=True)
    # Windows and some shares cannot sync a folder.
    with suppress(OSError), _opened_folder(target.parent) as folder:
        _sync(folder)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        # There fsync stops at the drive's cache. Shares do not support going further.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _name_exclusively(draft: Path, target: Path) -> None:
    if sys.platform == "win32":
        # There a rename never replaces a file.
        draft.rename(target)
    else:
        import fcntl

        try:
            os.link(draft, target)
        except FileExistsError:
            raise
        except OSError:
            # FAT and many shares have no hard links. A lock, unlike a placeholder, leaves nothing behind a kill.
            with _opened_folder(target.parent) as folder:
                fcntl.flock(folder, fcntl.LOCK_EX)
                if os.path.lexists(target):
                    raise FileExistsError from None
                draft.rename(target)


@contextmanager
def _opened_folder(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def write_new(path: PathLike, text: str | bytes) -> None:
    """Never overwrites. Writing the same text again is allowed, so that a command can be rerun."""
    target, content = Path(path), text.encode() if isinstance(text, str) else text
    with writing(path):
        if target.is_file() and content.startswith(read_bytes(target, len(content))):
            # A kill may have left a part of this very text.
            target.write_bytes(content)
            return
        with target.open("xb") as file:
            file.write(content)
