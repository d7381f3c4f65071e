"""A job's folder. Client and worker each treat what the other wrote as untrusted."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, StrictInt, model_validator

from veilfit import files
from veilfit.errors import StudyError
from veilfit.protocol.formats import Document
from veilfit.stats.arrays import Floats
from veilfit.stats.model.terms import MAX_TERMS

MAX_CELLS = 10_000_000
MANIFEST = "job.json"

Method = Literal["ckks", "rns", "mask"]


class Manifest(Document):
    """All that a worker is told in the clear."""

    kind = "job"
    max_bytes = 2048

    id: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    method: Method
    family: Literal["gaussian", "binomial"]
    rows: Annotated[StrictInt, Field(ge=2)]
    columns: Annotated[StrictInt, Field(ge=1, le=MAX_TERMS)]
    degree: Literal[3, 7] | None = None
    protocol: Literal[1, 2] | None = None
    channel: Annotated[StrictInt, Field(ge=1, le=5)] | None = None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.rows * self.columns > MAX_CELLS:
            raise ValueError(f"a job may hold at most {MAX_CELLS:,} cells, rows times columns")
        needs_degree = self.method == "ckks" and self.family == "binomial"
        if needs_degree != (self.degree is not None):
            raise ValueError("degree is for logistic regression by ckks, and only for that")
        return self

    @classmethod
    def of(cls, folder: Path) -> "Manifest":
        return files.load(cls, member(folder, MANIFEST, cls.max_bytes))


def damaged(path: Path) -> StudyError:
    return StudyError(f"{path} is absent or damaged. Copy the job again, or run its step again.")


def member(folder: Path, name: str, most_bytes: int) -> Path:
    """A plain file of a bounded size, and not a link or a pipe."""
    path = folder / name
    if path.is_symlink() or not path.is_file() or path.stat().st_size > most_bytes:
        raise damaged(path)
    return path


def read_exactly(folder: Path, name: str, size: int) -> bytes:
    content = files.read_bytes(member(folder, name, size), size)
    if len(content) != size:
        raise damaged(folder / name)
    return content


def read_floats(folder: Path, name: str, count: int) -> Floats:
    values = np.frombuffer(read_exactly(folder, name, 8 * count), "<f8").astype(np.float64)
    if not (abs(values) < 1e150).all():
        raise damaged(folder / name)
    return values


def write_floats(path: Path, values: Floats) -> None:
    path.write_bytes(values.astype("<f8").tobytes())


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Gives a draft that takes the folder's name only once it is whole."""
    with files.writing(path):
        if os.path.lexists(path):
            raise FileExistsError
        draft = Path(tempfile.mkdtemp(dir=path.parent, prefix=".draft-"))
        try:
            yield draft
            draft.chmod(0o755)
            draft.rename(path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
