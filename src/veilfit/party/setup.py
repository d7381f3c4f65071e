"""Becoming a party, pinning others, and deploying the contract."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from veilfit import files
from veilfit.errors import ChainError, HomeError, StudyError
from veilfit.names import name_key
from veilfit.party.home import Home, HomeLike
from veilfit.party.keyfile import KeyFile, imported_account_key
from veilfit.protocol.formats import plain
from veilfit.protocol.identity import Card, Identity

if TYPE_CHECKING:
    from veilfit.chain.node import Node


def card_file_name(name: str) -> Path:
    return Path((re.sub(r"[\W_]+", "-", name.lower()).strip("-")[:60] or "party") + ".card")


def init(
    name: str,
    *,
    home: HomeLike = None,
    output: files.PathLike | None = None,
    passphrase: str | None = None,
    keystore: files.PathLike | None = None,
    keystore_password: str = "",
) -> Card:
    """Makes a party's keys and card. Run again with the same name, it only gives the card again."""
    home = Home.of(home)
    passphrase = passphrase or os.environ.get("VEILFIT_PASSPHRASE")
    if not home.exists:
        identity = Identity(imported_account_key(keystore, keystore_password)) if keystore else Identity()
        if output:
            files.require_free(output)
        home.create(KeyFile.of(identity, identity.card(name), passphrase))
        home.secret()
    elif home.card.name != name or keystore or (passphrase and not home.is_protected):
        raise HomeError(
            f"{home.path} already holds {home.card.label}, whose keys stay as they are. Use another --home, or "
            "`veilfit passphrase` to protect these."
        )
    if output:
        files.write_new(output, home.card.to_json())
    return home.card


def set_passphrase(new: str, *, home: HomeLike = None) -> None:
    """Adds or changes the passphrase. A kill leaves the keys whole, under the old one or the new."""
    if not new:
        raise HomeError("The new passphrase is empty, so nothing was changed. Choose one.")
    Home.of(home).protect(new)


def trust(cards: Iterable[Card | files.PathLike], *, home: HomeLike = None, remove: bool = False) -> list[Card]:
    """Pins cards that came from the parties themselves, all or none. `remove` unpins them."""
    home = Home.of(home)
    loaded = [files.load(Card, card) for card in ([cards] if isinstance(cards, str | Card) else cards)]
    with home.exclusively():
        addresses = {name_key(pin["name"]): address for address, pin in home.recall_all("pin").items()}
        for card in loaded:
            # Consent shows names, so one name must mean one party.
            if not remove and addresses.setdefault(name_key(card.name), card.address) != card.address:
                raise StudyError(
                    f"{card.label} has the name of another pinned party, {addresses[name_key(card.name)]}. Ask the "
                    "party which is theirs, and unpin the other with `veilfit trust --remove`."
                )
            home.note("pin", card.address, None if remove else plain(card))
    return loaded


def remembered_contract(home: Home, node: "Node") -> str | None:
    from veilfit.chain.contract import is_deployed

    # Private chains often share an id, and a local one forgets, so the code is looked for.
    return next(
        (address for address in home.recall_all(f"contract/{node.chain_id}") if is_deployed(node, address)), None
    )


def contract_address(home: Home, node: "Node", given: str | None) -> str:
    if given and not re.fullmatch("0x[0-9a-fA-F]{40}", given):
        raise ChainError(f"{given!r} is not an address. Give 0x and 40 hex digits.")
    if address := given or remembered_contract(home, node):
        return address
    raise ChainError(f"This home knows no contract on chain {node.chain_id}. Run `veilfit deploy`, or pass --contract.")


def deploy(*, home: HomeLike = None, rpc: str | None = None) -> str:
    """Deploys the aggregator, unless this home has done so on this chain, and gives its address."""
    from veilfit.chain import deployment
    from veilfit.chain.node import Node
    from veilfit.chain.wallet import Wallet

    home, node = Home.of(home), Node(rpc)
    if remembered := remembered_contract(home, node):
        return remembered
    earlier = list(home.recall_all(f"contract/{node.chain_id}"))
    address = deployment.deploy(Wallet(node, home.identity, home), earlier)
    home.note(f"contract/{node.chain_id}", address, True)
    return address
