"""Commands for any party."""

import os
import time
from argparse import Namespace
from contextlib import suppress

import veilfit
from veilfit.cli import shared
from veilfit.cli.terminal import say, secret, show, show_json
from veilfit.errors import HomeError
from veilfit.party.setup import card_file_name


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
        passphrase = secret("A new passphrase", "VEILFIT_PASSPHRASE")
        if not passphrase or passphrase != secret("The same again", "VEILFIT_PASSPHRASE"):
            raise HomeError("The passphrases are empty or differ, so no keys were made. Try again.")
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
    say(f"Give {output} to the other parties. The keys are in {home.path}; back that folder up.")


def run_trust(arguments: Namespace) -> None:
    home = shared.home(arguments)
    for card in veilfit.trust(arguments.cards, home=home, remove=arguments.remove):
        show(f"{'Unpinned' if arguments.remove else 'Pinned'} {card.label}")
    if not arguments.cards:
        for address, pin in home.recall_all("pin").items():
            show(f"{address} {pin['name']}")


def run_deploy(arguments: Namespace) -> None:
    show(veilfit.deploy(home=shared.home(arguments), rpc=arguments.rpc))


def run_status(arguments: Namespace) -> None:
    status = veilfit.status(arguments.study, rpc=arguments.rpc)
    if arguments.json:
        show_json(status.to_dict())
    else:
        show(status)


def run_relay(arguments: Namespace) -> int:
    refused = []
    if arguments.replies:
        result = veilfit.relay(arguments.study, arguments.replies, home=shared.home(arguments), rpc=arguments.rpc)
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
        written = veilfit.export_round(arguments.study, arguments.output, rpc=arguments.rpc, number=arguments.round)
        show(
            f"Round {written.submissions[0].round} is in {arguments.output}. Owners pass it to `veilfit submit "
            "--after`."
        )
    return int(bool(refused))
