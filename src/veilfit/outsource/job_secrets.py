"""What the client keeps in its home for a job: the key, and the rows that the answer is checked against."""

import hashlib
from pathlib import Path

import numpy as np
from pydantic import Field

from veilfit import files
from veilfit.errors import FitError, HomeError
from veilfit.outsource.job import Manifest
from veilfit.outsource.problem import Problem
from veilfit.party.home import Home
from veilfit.protocol.formats import Blob, Document
from veilfit.records import Text
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.spec import Spec


class JobSecrets(Document):
    kind = "job-secrets"
    max_bytes = 1_000_000_000

    manifest: Manifest
    title: Text
    spec: Spec
    model: Text
    is_sealed: bool
    """To the home's card, where the home has a passphrase."""
    secret: Blob = Field(repr=False)
    rows: Blob = Field(repr=False)


class JobSecretStore:
    def __init__(self, home: Home) -> None:
        self.home, self.folder = home, home.path / "outsourced"

    def create(self, job: Path) -> None:
        if self.folder.resolve().is_relative_to(job.resolve()):
            raise HomeError("The home would lie inside the job, which goes to the worker. Choose another --home.")
        with files.writing(self.folder):
            self.home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)

    def keep(self, job: Path, manifest: Manifest, title: str, problem: Problem, secret: bytes) -> None:
        spec, is_sealed = problem.monomials.spec, self.home.exists and self.home.is_protected
        rows = np.array([problem.values[column.name] for column in spec.columns], "<f8").tobytes()
        if is_sealed:
            secret, rows = self.home.card.seal(secret), self.home.card.seal(rows)
        name = problem.design.model.name
        kept = JobSecrets(
            manifest=manifest, title=title, spec=spec, model=name, is_sealed=is_sealed, secret=secret, rows=rows
        )
        files.write_secret(self.folder / f"{manifest.id}.json", kept.to_json())
        self._pointer(job).write_text(manifest.id, "utf-8")

    def open(self, job: Path) -> tuple[JobSecrets, Problem, bytes]:
        claimed, pointer = Manifest.of(job), self._pointer(job)
        path = self.folder / f"{claimed.id}.json"
        if not path.exists():
            raise HomeError(f"{self.home.path} did not prepare this job, so it lacks the key. Use the client's --home.")
        kept = files.load(JobSecrets, path)
        # A worker that has had two jobs could hand back the one in the other's place.
        if kept.manifest != claimed or (pointer.exists() and pointer.read_text("utf-8") != claimed.id):
            raise FitError(
                f"The answer is rejected: {job} is not the job that was prepared there. Ask the worker again."
            )
        secret, rows = kept.secret, kept.rows
        if kept.is_sealed:
            secret, rows = self.home.identity.unseal(secret), self.home.identity.unseal(rows)
        columns = np.frombuffer(rows, "<f8").reshape(len(kept.spec.columns), -1)
        monomials = StudyMonomials(kept.spec)
        values = dict(zip(kept.spec.column, columns, strict=True))
        return kept, Problem(monomials, monomials.designs[kept.model], values), secret

    def _pointer(self, job: Path) -> Path:
        return self.folder / f"{hashlib.sha256(bytes(job.resolve())).hexdigest()}.path"
