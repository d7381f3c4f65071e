"""Who asks for what, confirming the roster, and declining."""

from flask import render_template, request
from flask.typing import ResponseReturnValue

import veilfit
from veilfit.errors import PrivacyError, StudyError
from veilfit.page.desk import Notice
from veilfit.page.screens.shared import desk, go, participation, study_screens
from veilfit.page.taking_part import sign_decline
from veilfit.party.roster import CALL_CHECKS
from veilfit.stats.model.conditions import parse_condition

screens = study_screens("study")


@screens.route("/", methods=["GET", "POST"])
def roster() -> ResponseReturnValue:
    part, typed = participation(), request.form.get("code", "")
    is_matched = False
    if "all_agree" in request.form:
        veilfit.trust_roster(part.study, typed, home=desk().home())
        return go("data.files", "The roster is pinned.")
    if request.method == "POST":
        try:
            veilfit.match_roster(part.study, typed, home=desk().home())
            is_matched = True
        except (StudyError, PrivacyError) as error:
            # Not a redirect, so that a long code with one slip need not be typed again.
            desk().notice = Notice("bad", str(error))
    return render_template(
        "roster.html",
        typed=typed,
        is_matched=is_matched,
        checks=CALL_CHECKS,
        own=desk().home().card,
        unpinned={card.address for card in part.unpinned()},
        eligible=[parse_condition(text).words for text in part.study.terms.spec.eligible],
    )


@screens.route("/decline", methods=["GET", "POST"])
def decline() -> ResponseReturnValue:
    part, rpc = participation(), desk().rpc
    kinds = [entry.kind for entry in part.entries()]
    if request.method != "POST":
        return render_template("decline.html", kinds=kinds)
    if "agree" not in request.form:
        raise StudyError("The box was not ticked, so the study was not declined.")
    is_offline = request.form.get("route") == "offline" or "screen" in kinds
    part.start_sending(lambda: sign_decline(part, rpc), is_offline, "Signing your decline")
    return go("sending.rounds")
