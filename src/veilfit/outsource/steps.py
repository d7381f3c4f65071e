"""`prepare`, `solve` and `finish`."""

import importlib
import os
import secrets
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np

from veilfit import files
from veilfit.data import sources
from veilfit.data.site import Site
from veilfit.errors import DataError, FitError, PrivacyError, StudyError, listing
from veilfit.outsource import mask, rns
from veilfit.outsource.approximate import ApproximateFit
from veilfit.outsource.job import MANIFEST, Manifest, Method, new_folder
from veilfit.outsource.job_secrets import JobSecretStore
from veilfit.outsource.problem import Problem
from veilfit.owner.scan import CohortScanner, Scanner
from veilfit.party.home import Home, HomeLike
from veilfit.researcher.study_file import StudyFile, StudySource
from veilfit.results.fit import Fit
from veilfit.stats.arrays import Floats
from veilfit.stats.model.cohorts import cohorts_of
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.spec import Spec
from veilfit.views.numbers import number
from veilfit.views.outsourced import outsourced_summary
from veilfit.views.summary import Summary

OUTSOURCED_VERSION = 2
"""Of `Outsourced.to_dict`."""
TOLERANCE = 0.05
"""In standard errors."""
_FAMILIES = {"ckks": ("gaussian", "binomial"), "rns": ("binomial",), "mask": ("gaussian",)}


class _Method(Protocol):
    prepare: Callable[[Problem, Manifest, Path, Path], bytes]
    solve: Callable[[Manifest, Path, Path], None]
    recover: Callable[[Problem, Manifest, Path, Path, bytes], tuple[Floats, list[str]]]
    expected: Callable[[Problem, Manifest], Floats | None]
    """What an honest worker gives, where that is not the true fit."""


def _method(manifest: Manifest) -> _Method:
    return cast(_Method, importlib.import_module(f"veilfit.outsource.{manifest.method}"))


@dataclass(frozen=True, repr=False)
class Outsourced:
    title: str
    method: Method
    fit: Fit | ApproximateFit
    distance: float
    """From the exact fit, in standard errors: the true gradient, scaled by the curvature."""
    wrong_workers: list[str] = field(default_factory=list)

    @property
    def is_approximate(self) -> bool:
        return isinstance(self.fit, ApproximateFit)

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": "veilfit-outsourced",
            "version": OUTSOURCED_VERSION,
            "title": self.title,
            "method": self.method,
            "verified": True,
            "approximate": self.is_approximate,
            "distance": self.distance,
            "wrong_workers": self.wrong_workers,
            "models": {self.fit.name: self.fit.to_dict()},
        }

    def summary(self) -> Summary:
        return outsourced_summary(self)

    def __repr__(self) -> str:
        return self.summary()


def prepare(
    study: StudySource,
    data: sources.Data,
    job: files.PathLike,
    *,
    method: Method = "ckks",
    model: str | None = None,
    degree: int | None = None,
    protocol: int | None = None,
    accept_leak: bool = False,
    home: HomeLike = None,
    site: Site | files.PathLike | None = None,
) -> Path:
    """Writes a job for a worker. The key and a copy of the rows stay in the home."""
    described, job, secret_store = StudyFile.load(study), Path(job), JobSecretStore(Home.of(home))
    spec, name = described.spec.sharing_a_cohort(), _chosen_model(described.spec, model, method)
    cohort = next(cohort for cohort in cohorts_of(spec) if name in (own.name for own in cohort.spec.models))
    monomials = StudyMonomials(cohort.spec)
    design = monomials.designs[name]
    protocol_suits_method = protocol in mask.LEAKS if method == "mask" else not protocol
    if not protocol_suits_method:
        raise StudyError("--method mask and --protocol 1 or 2 go together. " + " ".join(mask.LEAKS.values()))
    if protocol and not accept_leak:
        raise PrivacyError(f"{mask.LEAKS[protocol]} To accept that, pass --accept-leak; otherwise use ckks.")
    files.require_free(job)
    scan = Scanner(spec, Site.load(site), [CohortScanner(cohort, monomials, keeps_rows=True)]).scan(data)
    scan.require_rows()

    problem = Problem(monomials, design, scan.cohorts[0].kept.values)
    if method == "ckks" and not problem.is_linear:
        degree = degree or 7
    fields: dict[str, object] = {
        "method": method,
        "family": design.model.family,
        "degree": degree,
        "protocol": protocol,
    }
    fields |= {"id": secrets.token_hex(16), "rows": problem.rows, "columns": len(problem.kept)}
    manifest = files.validated(Manifest, fields, "the job's options")
    if not problem.is_linear:
        _require_useful(problem, _method(manifest).expected(problem, manifest))
    secret_store.create(job)
    with new_folder(job) as draft:
        secret = _method(manifest).prepare(problem, manifest, draft, secret_store.folder)
        (draft / MANIFEST).write_text(manifest.to_json(), "utf-8")
        secret_store.keep(job, manifest, described.settings.title, problem, secret)
    return job


def solve(job: files.PathLike) -> None:
    """The worker's step, which needs no key. Given a whole rns job, it runs each channel as a process."""
    job = Path(job)
    manifest = Manifest.of(job)
    if manifest.method == "rns" and not manifest.channel:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            folders = [job / rns.channel_name(channel) for channel in range(1, rns.CHANNELS + 1)]
            faults = pool.map(_solve_apart, folders)
            if message := "\n".join(filter(None, faults)):
                raise StudyError(message)
    elif not (job / "answer").is_dir():
        with new_folder(job / "answer") as draft:
            _method(manifest).solve(manifest, job, draft)


def finish(job: files.PathLike, *, home: HomeLike = None) -> Outsourced:
    """Recovers the answer, and rejects it unless it is what the client's own rows give."""
    job, secret_store = Path(job), JobSecretStore(Home.of(home))
    kept, problem, secret = secret_store.open(job)
    method = _method(kept.manifest)
    if kept.manifest.method != "rns" and not (job / "answer").is_dir():
        raise FitError(f"{job} has no answer yet. Have the worker run `veilfit outsource solve`.")
    coefficients, wrong = method.recover(problem, kept.manifest, job, secret_store.folder, secret)
    off = problem.distance(coefficients, method.expected(problem, kept.manifest))
    # Written so that NaN is rejected too.
    if not off <= TOLERANCE:
        raise FitError(
            f"The answer is rejected: by your own rows it is {number(off, 2)} standard errors from the right one, and "
            f"the most allowed is {TOLERANCE}. Prepare a new job, for another worker."
        )
    fit = problem.fit(coefficients)
    return Outsourced(kept.title, kept.manifest.method, fit, problem.distance(coefficients), wrong)


def _chosen_model(spec: Spec, name: str | None, method: str) -> str:
    models = {model.name: model for model in spec.models}
    if (name is None and len(models) > 1) or (name and name not in models):
        raise StudyError(f"A job holds one model. Choose it with --model: {listing(map(repr, models), 20)}.")
    model = models[name] if name else spec.models[0]
    if model.family not in _FAMILIES.get(method, ()):
        offered = "; ".join(f"{other} fits {' and '.join(fitted)}" for other, fitted in _FAMILIES.items())
        raise StudyError(f"The method {method} cannot fit a {model.family} model: {offered}.")
    if spec.site_effects or spec.robust or (model.offsets and not model.distribution.is_least_squares):
        raise StudyError(
            "Outsourcing has no site_effects, robust errors or logistic offsets. Remove them from the study."
        )
    return model.name


def _require_useful(problem: Problem, expected: Floats | None) -> None:
    if problem.y.min() == problem.y.max():
        raise DataError("The outcome is the same in every row, so there is nothing to fit. Check its coding.")
    with np.errstate(all="ignore"):
        deviance = problem.fit_rows(cast(Floats, expected)).deviances.sum()
    # Beyond the range that it was fitted on, a polynomial drives descent away.
    if not deviance <= 2 * problem.rows * np.log(2) * 1.001:
        raise FitError(
            "On these rows the approximate sigmoid does worse than a coin. Look for outliers, or fit locally."
        )


def _solve_apart(channel: Path) -> str:
    # -P keeps the working folder, which may be the untrusted job, off the import path.
    command = [sys.executable, "-P", "-m", "veilfit", "outsource", "solve", "--", str(channel)]
    if Manifest.of(channel).channel is None:
        return f"{channel} is not a channel. Copy the job again."
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return ""
    return done.stderr.removeprefix("veilfit: ").strip() or f"{channel} failed."
