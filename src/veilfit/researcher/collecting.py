"""Gathers a study's rounds from the chain, with the contract's product of each."""

from collections import Counter

from veilfit.chain.study_contract import StudyContract, is_digest
from veilfit.errors import FitError, listing
from veilfit.party.status import status_on
from veilfit.protocol.provenance import Posted
from veilfit.protocol.study import RELEASE_ROUND
from veilfit.protocol.transcript import Transcript


def collect_round(on_chain: StudyContract, transcript: Transcript) -> list[Posted]:
    """Advances the transcript by its current round."""
    study, state = on_chain.study, transcript.state
    numbers = [state.round, RELEASE_ROUND] if study.guardians else [state.round]
    # Releases are read first: once they are in, the owners' receipts cannot change.
    last = on_chain.receipts(numbers[-1])
    if awaited := [study.signers(numbers[-1])[each].name for each, receipt in last.items() if not is_digest(receipt)]:
        step = status_on(on_chain).next_step if state.round == 1 else f"Round {state.round} awaits {listing(awaited)}."
        if state.round > 8 and state.unsettled:
            step += (
                f" The data may be separated: {listing(state.unsettled)} had not settled after "
                f"{state.round - 1} rounds."
            )
        raise FitError(f"There is no fit yet. {step}")
    receipts = {number: last if number == numbers[-1] else on_chain.receipts(number) for number in numbers}
    posted = [each for number in numbers for each in on_chain.fetch(number, receipts[number])]
    submissions = [each.submission for each in posted]
    transcript.advance(submissions, on_chain.aggregate(submissions))

    shares = Counter(each.transaction for each in posted)
    mined = {each: on_chain.node.receipt(each) for each in shares if each}
    gas = {each: receipt["gasUsed"] // shares[each] for each, receipt in mined.items() if receipt}
    return [each.model_copy(update={"gas": gas.get(each.transaction or "")}) for each in posted]
