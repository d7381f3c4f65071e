"""Why a node refused a transaction. Clients share no error codes, so their words decide."""

import re
from enum import Enum, auto

from veilfit.chain.node import Refused


class Cause(Enum):
    ALREADY_POOLED = auto()
    NONCE_USED = auto()
    NONCE_BLOCKED = auto()
    """Another transaction waits under this nonce, or one is missing below it."""
    UNDERPRICED = auto()
    TOO_LARGE = auto()
    """In bytes or in gas."""
    OTHER = auto()


# From geth, Besu, Nethermind, Erigon, Nitro, Anvil, Hardhat and Ganache. The first match counts.
_WORDS = {
    Cause.ALREADY_POOLED: r"already ?known|\bknown transaction|already imported",
    Cause.NONCE_USED: r"nonce (is )?too low|oldnonce|correct nonce|invalid transaction nonce",
    Cause.NONCE_BLOCKED: r"replacement ?(transaction underpriced|not ?allowed)|could not replace|ownnoncealreadyused"
    r"|nonce (is )?too (high|distant)|noncegap",
    Cause.UNDERPRICED: r"underpriced|fee ?too ?low|gas price (is )?(too low|below)|less than block base fee"
    r"|too low for the next block",
    Cause.TOO_LARGE: r"oversized data|maxtxsizeexceeded|http 413|out ?of ?gas|gas required exceeds"
    r"|exceeds (the )?(block gas limit|gas limit|transaction gas cap)|gas ?limit ?(too high|exceeded|cap)|gas too high",
}


def cause_of(refusal: Refused) -> Cause:
    said = f"{refusal} {refusal.detail}".lower()
    return next((cause for cause, words in _WORDS.items() if re.search(words, said)), Cause.OTHER)
