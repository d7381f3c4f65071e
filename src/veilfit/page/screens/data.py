"""Choosing data files, matching their headers and codes, and checking them."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from flask import abort, render_template, request
from flask.typing import ResponseReturnValue

from veilfit.data.local_words import MOST_SPELLINGS, local_headers, local_spellings
from veilfit.data.site import Site
from veilfit.data.sources import named_sources
from veilfit.errors import StudyError
from veilfit.page import matching
from veilfit.page.checked import Checked
from veilfit.page.chooser import DATA_SUFFIXES
from veilfit.page.jobs import Job
from veilfit.page.screens.shared import await_job, browse, chosen_files, download, go, participation, study_screens
from veilfit.safeguards.policy import Policy

T = TypeVar("T")
screens = study_screens("data")


@screens.route("/files", methods=["GET", "POST"])
def files() -> ResponseReturnValue:
    part = participation()
    if request.method != "POST":
        return render_template("files.html", listing=browse(DATA_SUFFIXES))
    if unwanted := request.form.get("remove"):
        part.choose(paths=tuple(path for path in part.choices.paths if path != unwanted))
        return go("data.files")
    paths = tuple(dict.fromkeys([*part.choices.paths, *map(str, chosen_files())]))
    named_sources(paths)
    part.choose(paths=paths)
    return go("data.columns")


@screens.route("/columns", methods=["GET", "POST"])
def columns() -> ResponseReturnValue:
    part = participation()
    spec, chosen = part.study.terms.spec, part.choices
    if request.method != "POST":
        job = _read("headers", "Reading the headers", lambda: local_headers(spec, chosen.paths, chosen.site))
        matched = matching.matched_headers(spec, chosen.site, job.result or [])
        return render_template("columns.html", job=job, matched=matched)
    headers = {str(at): header for at, header in enumerate(_answered("headers").result or [])}
    answers = {column.name: headers.get(request.form[f"header-{at}"]) for at, column in enumerate(spec.file_columns)}
    part.choose(site=matching.with_headers(spec, chosen.site, answers))
    return go("data.codes")


@screens.post("/reading")
def reading() -> ResponseReturnValue:
    part = participation()
    options = {key: request.form[key].strip() or None for key in ("decimal", "encoding", "sheet", "row_names")}
    part.choose(site=matching.revised(part.study.terms.spec, part.choices.site, **options))
    return go("data.columns", "The files were read again with those settings.")


@screens.route("/codes", methods=["GET", "POST"])
def codes() -> ResponseReturnValue:
    part = participation()
    spec, chosen = part.study.terms.spec, part.choices
    if request.method != "POST":
        job = _read("spellings", "Looking for your codes", lambda: local_spellings(spec, chosen.paths, chosen.site))
        asked = matching.column_codes(spec, chosen.site, job.result or {})
        return render_template("codes.html", job=job, columns=asked, most=MOST_SPELLINGS)
    asked = matching.column_codes(spec, chosen.site, _answered("spellings").result or {})
    part.choose(site=matching.with_codes(spec, chosen.site, [_answers(*placed) for placed in enumerate(asked)]))
    return go("data.check")


@screens.route("/site-file", methods=["GET", "POST"])
def site_file() -> ResponseReturnValue:
    part = participation()
    if request.method != "POST":
        return render_template("site_file.html", listing=browse({".toml"}))
    part.choose(site=matching.revised(part.study.terms.spec, Site.load(chosen_files()[0])))
    return go("data.columns", "The site file is loaded. See that its matches still hold.")


@screens.get("/site.toml")
def save_site_file() -> ResponseReturnValue:
    return download("site.toml", matching.site_toml(participation().choices.site))


@screens.route("/check", methods=["GET", "POST"])
def check() -> ResponseReturnValue:
    part = participation()
    if request.method != "POST":
        return render_template("check.html", job=checking())
    waivers = Policy().waiving(request.form.getlist("waive")).waive
    part.choose(waivers=waivers, dataset=request.form.get("dataset", "").strip())
    part.forget()
    return go("data.check")


@screens.get("/note")
def note() -> ResponseReturnValue:
    checked = checking().result
    return download("note.txt", checked.note) if checked else go("data.check")


def checking() -> Job[Checked]:
    part = participation()
    return _read("check", "Checking your data", lambda: Checked.of(part.review()))


def _read(name: str, heading: str, work: Callable[[], T]) -> Job[T]:
    part = participation()
    if not part.choices.paths:
        abort(go("data.files"))
    await_job(job := part.prepared(name, "Reading your files", work), heading)
    if job.error:
        part.forget(name)
    return job


def _answered(name: str) -> Job[Any]:
    """Answers name headers and codes by position, so they hold only for the reading that was shown."""
    job = participation().current(name)
    if not job or job.id != request.form["shown"]:
        raise StudyError("The files or your choices changed after this screen was shown. Look at it again.")
    return job


def _answers(position: int, asked: matching.ColumnCodes) -> matching.ColumnCodes:
    meanings = {matching.MISSING, matching.UNMATCHED, *map(str, range(len(asked.levels)))}
    answered = [
        dataclasses.replace(code, meaning=request.form[f"code-{position}-{at}"]) for at, code in enumerate(asked.codes)
    ]
    if any(code.meaning not in meanings for code in answered):
        abort(400)
    others = [code.strip() for code in request.form[f"missing-{position}"].split(";") if code.strip()]
    return matching.ColumnCodes(asked.column, answered, others)
