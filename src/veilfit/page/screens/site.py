"""The site itself: its keys, card, pins, studies and history."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

import veilfit
from veilfit import files
from veilfit.errors import HomeError
from veilfit.page.screens.shared import browse, chosen_files, desk, download, go
from veilfit.party.home import Home
from veilfit.party.setup import card_file_name
from veilfit.protocol.identity import Card
from veilfit.protocol.study import Study

screens = Blueprint("site", __name__)


@screens.route("/welcome", methods=["GET", "POST"])
def welcome() -> ResponseReturnValue:
    if request.method != "POST":
        return render_template("welcome.html")
    passphrase = _new_passphrase()
    veilfit.init(request.form["name"].strip(), home=desk().path, passphrase=passphrase)
    desk().unlock(passphrase)
    return go("site.index", "Your site's keys are made.")


@screens.route("/unlock", methods=["GET", "POST"])
def unlock() -> ResponseReturnValue:
    if request.method != "POST":
        return render_template("unlock.html", card=Home(desk().path).card)
    desk().unlock(request.form["passphrase"])
    return go("site.index")


@screens.get("/")
def index() -> ResponseReturnValue:
    return render_template("index.html", participations=desk().participations())


@screens.route("/open", methods=["GET", "POST"])
def open_study() -> ResponseReturnValue:
    if request.method != "POST":
        return render_template("open.html", listing=browse({".json"}))
    desk().add(study := files.load(Study, chosen_files()[0]))
    return go("study.roster", study_id=study.id)


@screens.get("/site")
def about() -> ResponseReturnValue:
    home = desk().home()
    return render_template("site.html", home=home, pins=home.recall_all("pin"), listing=browse({".card"}))


@screens.get("/card")
def card() -> ResponseReturnValue:
    own = desk().home().card
    name = card_file_name(own.name).name
    return download(name if name.isascii() else f"{own.address[:10]}.card", own.to_json())


@screens.post("/passphrase")
def change_passphrase() -> ResponseReturnValue:
    if not (passphrase := _new_passphrase()):
        raise HomeError("The new passphrase is empty, so nothing was changed. Type one in both boxes.")
    veilfit.set_passphrase(passphrase, home=Home(desk().path, request.form.get("current", "")))
    desk().unlock(passphrase)
    return go("site.about", "The passphrase is set. Older backups of the home still open as they did.")


@screens.post("/pin")
def pin() -> ResponseReturnValue:
    veilfit.trust(chosen_files(), home=desk().home())
    return go("site.about", "Pinned.")


@screens.post("/unpin")
def unpin() -> ResponseReturnValue:
    home = desk().home()
    if fields := home.recall("pin", request.form["address"]):
        veilfit.trust([Card.model_validate(fields)], home=home, remove=True)
    return go("site.about", "Unpinned.")


@screens.get("/history")
def history() -> ResponseReturnValue:
    return render_template("history.html", entries=veilfit.history(home=desk().home())[::-1])


def _new_passphrase() -> str | None:
    if request.form["passphrase"] != request.form["again"]:
        raise HomeError("The two passphrases differ, so nothing was changed. Type them again.")
    return request.form["passphrase"] or None
