"""`open --fund`: the researcher sends each party the ether that its part in a study can need."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from veilfit import files
from veilfit.chain.fees import current_fees, ether, require_below_ceiling
from veilfit.chain.node import Node
from veilfit.chain.study_contract import StudyContract
from veilfit.chain.wallet import Step, Wallet
from veilfit.errors import counted
from veilfit.party.home import Home, HomeLike
from veilfit.party.status import status_on
from veilfit.protocol.identity import Card
from veilfit.protocol.provenance import Transaction
from veilfit.protocol.study import RELEASE_ROUND, Study

log = logging.getLogger("veilfit")


@dataclass(frozen=True)
class Funding:
    amounts: dict[Card, int]
    """In wei."""
    transactions: list[Transaction] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.amounts:
            return "No party needs ether: each has enough, has had its share, or has nothing left to send."
        total = (
            f"Funding sends {ether(sum(self.amounts.values()))}, plus the fee for "
            f"{counted(len(self.amounts), 'transfer')}. The parties keep what they do not use."
        )
        return "\n".join([total, *(f"  {ether(wei)} to {card.label}" for card, wei in self.amounts.items())])


def fund(
    study: Study | files.PathLike,
    *,
    home: HomeLike = None,
    rpc: str | None = None,
    approve: Callable[[Funding], bool] | None = None,
) -> Funding:
    """Tops up each owner and guardian, once for each study. `approve` is shown the amounts before any is sent."""
    study, home, node = files.load(Study, study), Home.of(home), Node(rpc)
    on_chain, wallet, fee = StudyContract(node, study), Wallet(node, home.identity, home), current_fees(node).most
    require_below_ceiling(fee)
    needs = {card: gas * fee for card, gas in _gas_to_come(on_chain, home).items() if card != home.card}

    def shortfall(card: Card) -> int:
        return max(needs[card] - node.number("eth_getBalance", card.address, "latest"), 0)

    def has_enough(card: Card) -> bool:
        return not shortfall(card)

    transfers = {}
    for card in needs:
        # One purpose for the whole study, so that a party cannot draw more by emptying its account.
        transfer = Step(wallet, card.address, b"", shortfall(card), purpose=f"fund/{study.id}")
        if not transfer.value or transfer.is_mined():
            continue
        if node.data("eth_getCode", card.address, "latest"):
            log.warning("%s runs code that could use up your gas, so it is not funded. Relay its replies.", card.label)
        else:
            transfers[card] = transfer
    funding = Funding({card: transfer.value for card, transfer in transfers.items()})
    if not transfers or (approve and not approve(funding)):
        return Funding({})
    wallet.require_funds(len(transfers) * on_chain.capacity.transfer_gas, fee, sum(funding.amounts.values()))
    for card, transfer in transfers.items():
        if mined := transfer.send(partial(has_enough, card)):
            funding.transactions.append(mined)
    return funding


def _gas_to_come(on_chain: StudyContract, home: Home) -> Counter[Card]:
    """An upper bound, for every round that the study may still take."""
    study, capacity, status = on_chain.study, on_chain.capacity, status_on(on_chain, home)
    gas = Counter[Card]()
    if status.is_over or status.has_failed:
        return gas
    for number in range(status.round, study.outline.schedule.rounds + 1):
        senders = status.pending if number == status.round else study.terms.owners
        if not status.is_closed and not status.is_past_deadline:
            gas.update(dict.fromkeys(senders, capacity.submission_gas(study, number)))
    for card in study.terms.guardians:
        if card not in status.released:
            gas[card] += capacity.closing_gas(study) + capacity.submission_gas(study, RELEASE_ROUND)
    return gas
