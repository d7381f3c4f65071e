"""The rule on whom an owner sends to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from veilfit.errors import listing
from veilfit.safeguards.policy import Finding, Policy

if TYPE_CHECKING:
    from veilfit.protocol.identity import Card
    from veilfit.protocol.study import Study


def protectors(study: Study, me: Card | None, pinned: Sequence[Card]) -> list[Card]:
    """The pinned parties whose pads hide this owner's sums from the researcher."""
    others = study.terms.guardians or study.terms.owners
    excluded = {study.terms.researcher.address, me and me.address}
    trusted = {card.address for card in pinned}
    return [card for card in others if card.address in trusted - excluded]


def pin_findings(study: Study, me: Card, pinned: Sequence[Card], policy: Policy) -> Iterator[Finding]:
    terms, known = study.terms, {me.address, *(card.address for card in pinned)}
    advice = "Get the cards from the parties themselves, and pin them with `veilfit trust`."
    if terms.researcher.address not in known:
        yield Finding("pins", f"The researcher, {terms.researcher.label}, is not pinned. {advice}")
    count = len(protectors(study, me, pinned))
    strangers = listing(card.name for card in terms.guardians or terms.owners if card.address not in known)
    remedy = f"Not pinned: {strangers}. {advice}" if strangers else "Ask for a study with more parties."
    if terms.spec.has_rounds and strangers:
        yield Finding("pins", f"In a study of several rounds every owner must be pinned. {remedy}")
    elif terms.guardians and not count:
        yield Finding("pins", f"No guardian but you and the researcher is pinned. {remedy}")
    elif not terms.guardians and count < policy.pinned_owners:
        needed = f"{policy.pinned_owners} owners besides you and the researcher must be pinned, and {count} are."
        yield Finding("pins", f"{needed} {remedy}")
