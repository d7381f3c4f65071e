"""Consent, its record, and the rounds, online or through files."""

import functools

from flask import abort, render_template, request
from flask.typing import ResponseReturnValue

from veilfit.errors import PrivacyError
from veilfit.page.screens.data import checking
from veilfit.page.screens.shared import (
    await_job,
    browse,
    chosen_files,
    desk,
    download,
    go,
    participation,
    study_screens,
)
from veilfit.page.taking_part import consent_to_show, kept_record, take_part
from veilfit.page.wording import for_page
from veilfit.party.setup import card_file_name
from veilfit.safeguards.policy import Policy
from veilfit.text import printable

screens = study_screens("sending")


@screens.route("/consent", methods=["GET", "POST"])
def consent() -> ResponseReturnValue:
    part, rpc = participation(), desk().rpc
    if part.entries() or part.is_sending:
        return go("sending.rounds")
    is_offline = request.args.get("route") == "offline"
    name = "offline consent" if is_offline else "online consent"
    if request.method != "POST":
        if not (checked := checking().result) or not checked.report["ok"]:
            return go("data.check")
        job = part.prepared(name, "Working out the cost", lambda: consent_to_show(checked.review, is_offline, rpc))
        await_job(job, "Preparing the consent page")
        if job.error:
            part.forget(name)
        return render_template("consent.html", job=job, is_offline=is_offline)
    shown = part.current(name)
    if not shown or not shown.result or shown.id != request.form["shown"]:
        raise PrivacyError("The files or your choices changed after you read this, so nothing was sent. Read it again.")
    if "agree" not in request.form:
        raise PrivacyError("The box was not ticked, so nothing was sent.")
    part.forget(name)
    if demo := desk().demo:
        demo.join_in(part.study)
    part.start_sending(functools.partial(take_part, part, rpc, shown.result), is_offline)
    return go("sending.rounds")


@screens.get("/rounds")
def rounds() -> ResponseReturnValue:
    part = participation()
    # In this order, since whatever happens in between then shows as a change, and reloads the screen.
    is_sending, entries = part.is_sending, part.entries()
    return render_template(
        "rounds.html",
        is_sending=is_sending,
        entries=entries,
        has_record=bool(kept_record(part)),
        listing=browse({".json"}) if part.choices.is_offline else None,
    )


@screens.get("/progress/<job_id>")
def progress(job_id: str) -> ResponseReturnValue:
    part = participation()
    if not (job := part.job(job_id)) or not job.is_alive():
        return {"has_moved_on": True}
    has_signed_more = job is part.sending and request.args.get("signed", type=int) != len(part.entries())
    return {"has_moved_on": has_signed_more, "progress": printable(for_page(job.progress))}


@screens.post("/resume")
def resume() -> ResponseReturnValue:
    part = participation()
    if not part.choices.paths:
        return go("data.files", "Choose the same files as before, then resume under Rounds.")
    is_offline = request.form.get("route") == "offline"
    round_file = chosen_files()[0] if "has_round_file" in request.form else None
    part.choose(waivers=Policy().waiving([*part.choices.waivers, *request.form.getlist("waive")]).waive)
    part.start_sending(functools.partial(take_part, part, desk().rpc, None, round_file), is_offline)
    return go("sending.rounds")


@screens.post("/pause")
def pause() -> ResponseReturnValue:
    part = participation()
    part.pausing.set()
    if part.sending:
        part.sending.ends_soon()
    return go("sending.rounds")


@screens.post("/finish")
def finish() -> ResponseReturnValue:
    """For an offline steward who has the relay's word that the study is over."""
    part = participation()
    part.choose(is_finished=request.form["is_over"] == "yes")
    return go("sending.rounds")


@screens.get("/message/<int:round_number>")
def message(round_number: int) -> ResponseReturnValue:
    part = participation()
    entry = next((entry for entry in part.entries() if entry.round == round_number), None) or abort(404)
    what = "decline" if entry.kind == "decline" else f"reply{round_number}"
    return download(f"{card_file_name(part.home().card.name).stem}-{what}.json", entry.message.to_json())


@screens.get("/record")
def record() -> ResponseReturnValue:
    kept = kept_record(participation()) or abort(404)
    return render_template("record.html", agreed=kept["text"].splitlines()[1], sections=kept["sections"])


@screens.get("/consent.txt")
def save_record() -> ResponseReturnValue:
    return download("consent.txt", (kept_record(participation()) or abort(404))["text"])
