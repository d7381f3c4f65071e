"""Options that several commands turn into the same objects."""

from argparse import Namespace
from typing import TYPE_CHECKING

import veilfit
from veilfit import files
from veilfit.cli.terminal import secret

if TYPE_CHECKING:
    from veilfit.protocol.provenance import Transaction


def home(arguments: Namespace) -> "veilfit.Home":
    return veilfit.Home(arguments.home, lambda: secret("The passphrase of this home", "VEILFIT_PASSPHRASE"))


def site(arguments: Namespace) -> "veilfit.Site":
    given = {key: value for key in ("decimal", "encoding", "sheet") if (value := getattr(arguments, key))}
    return files.validated(veilfit.Site, dict(veilfit.Site.load(arguments.site)) | given, "the options")


def cost(transactions: "list[Transaction]") -> str:
    gas = sum(transaction.gas for transaction in transactions)
    if len(transactions) == 1:
        return f"{gas:,} gas, transaction {transactions[0].hash}"
    return f"{gas:,} gas in {len(transactions)} transactions"
