"""Commands for any party."""

import os
import time
from argparse import Namespace
from contextlib import suppress

import veilfit
from veilfit.cli import roster, shared
from veilfit.cli.terminal import say, secret, show, show_json
from veilfit.errors import HomeError, StudyError
from veilfit.party.setup import card_file_name

_STUDY_IS_OVER = "The study is over: no owner needs this file, and the researcher can run `veilfit analyze`."


def run_node(arguments: Namespace) -> None:
    folder = arguments.chain_folder
    with suppress(KeyboardInterrupt), veilfit.local_node(arguments.port, data=folder) as url:
        show(url)
        memory = f"Its chain is kept in {folder}" if folder else "Without --data it then forgets everything"
        say(f"Ganache is running; stop it with Ctrl-C. {memory}.")
        while True:
            time.sleep(3600)


def run_init(arguments: Namespace) -> None:
    passphrase, password = None, os.environ.get("VEILFIT_KEYSTORE_PASSWORD")
    if arguments.passphrase and not os.environ.get("VEILFIT_PASSPHRASE"):
        passphrase = _new_passphrase("VEILFIT_PASSPHRASE")
    if arguments.keystore and password is None:
        password = secret("The keystore's password", "VEILFIT_KEYSTORE_PASSWORD")
    output, home = arguments.output or card_file_name(arguments.name), shared.home(arguments)
    card = veilfit.init(
        arguments.name,
        home=home,
        output=output,
        passphrase=passphrase,
        keystore=arguments.keystore,
        keystore_password=password or "",
    )
    show(card.label)
    say(f"Give {output} to the researcher. The keys are in {home.path}; back that folder up.")


def _new_passphrase(variable: str) -> str:
    passphrase = secret("A new passphrase", variable)
    if not passphrase or passphrase != secret("The same again", variable):
        raise HomeError("The passphrases are empty or differ, so no keys were made or changed. Try again.")
    return passphrase


def run_passphrase(arguments: Namespace) -> None:
    home = shared.home(arguments)
    # The old passphrase is asked for first.
    _ = home.identity
    new = os.environ.get("VEILFIT_NEW_PASSPHRASE") or _new_passphrase("VEILFIT_NEW_PASSPHRASE")
    veilfit.set_passphrase(new, home=home)
    show("The passphrase is set. It cannot be recovered.")
    say(f"Earlier backups of {home.path} still open as they did. Make a new one, and destroy them.")


def run_trust(arguments: Namespace) -> None:
    home, study = shared.home(arguments), roster.study_among(arguments.cards)
    if arguments.code and (not study or arguments.remove):
        raise StudyError("--code pins the roster of a study. Run `veilfit trust study.json --code WORDS`.")
    if study and not arguments.remove:
        cards = roster.pin(study, home, arguments.code and " ".join(arguments.code))
    else:
        given = dict.fromkeys(seat.card for seat in study.roster) if study else arguments.cards
        cards = veilfit.trust(given, home=home, remove=arguments.remove)
    for card in cards:
        show(f"{'Unpinned' if arguments.remove else 'Pinned'} {card.label}")
    if not arguments.cards:
        for address, pin in home.recall_all("pin").items():
            show(f"{address} {pin['name']}")


def run_deploy(arguments: Namespace) -> None:
    show(veilfit.deploy(home=shared.home(arguments), rpc=arguments.rpc))


def run_status(arguments: Namespace) -> None:
    # A plain path, so that no passphrase is asked for.
    status = veilfit.status(arguments.study, home=arguments.home, rpc=arguments.rpc)
    if arguments.json:
        show_json(status.to_dict())
    else:
        show(status)


def run_relay(arguments: Namespace) -> int:
    refused, home = [], shared.home(arguments)
    if arguments.replies:
        result = veilfit.relay(arguments.study, arguments.replies, home=home, rpc=arguments.rpc)
        show(
            f"{result.sent} sent, {result.skipped} already in, {len(result.refused)} refused; "
            f"{shared.cost(result.transactions)}"
        )
        refused = result.refused
    elif not arguments.output:
        refused = ["Name the replies to send, or ask for a round's file with -o."]
    for cause in refused:
        say(f"veilfit: {cause}")
    if arguments.output:
        options = {"home": home, "rpc": arguments.rpc, "number": arguments.round}
        written = veilfit.export_round(arguments.study, arguments.output, **options)
        step = _STUDY_IS_OVER if written.is_last else "Owners pass it to `veilfit submit --after`."
        show(f"Round {written.submissions[0].round} is in {arguments.output}. {step}")
    elif not refused:
        say(veilfit.status(arguments.study, home=home, rpc=arguments.rpc).next_step)
    return int(bool(refused))
