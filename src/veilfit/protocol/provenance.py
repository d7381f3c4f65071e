"""Where on the chain a study's signed messages were seen."""

from veilfit.protocol.formats import Count, Hash
from veilfit.protocol.submission import Submission
from veilfit.records import Record


class Transaction(Record):
    hash: Hash
    gas: Count


class Posted(Record):
    submission: Submission
    transaction: Hash | None = None
    gas: Count | None = None
    """For a relayed batch, an even share. None where the node no longer has the receipt."""
