"""What an owner is shown before anything leaves, which is also the record that it can keep."""

import os
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from veilfit import files
from veilfit.errors import HomeError, PrivacyError, listing
from veilfit.owner.review import Review
from veilfit.protocol.identity import Card
from veilfit.safeguards import pins
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.tokens import numeral
from veilfit.text import printable
from veilfit.views.review import selection_lines
from veilfit.views.safeguards import safeguard_lines

_ROSTER_LINES = 12


@dataclass(frozen=True, repr=False)
class Consent:
    review: Review
    cost: str

    def sections(self) -> dict[str, list[str]]:
        review, study, terms = self.review, self.review.study, self.review.study.terms
        sources = [
            f"{name}, SHA-256 {digest}" if digest else f"{name} (in memory)"
            for name, digest in review.data.file_hashes.items()
        ]
        dataset = f", as the data set {review.data.dataset!r}" if review.data.dataset else ""
        sections = {
            "Study": [terms.title, study.id],
            "Asked by": [self._party(terms.researcher)],
            "Owners": self._roster(terms.owners),
            "Guardians": self._roster(terms.guardians),
            "Your data": [
                *sources,
                f"{review.rows_used:,} rows used, {review.rows_dropped:,} dropped{dataset}",
            ],
            "Which rows": selection_lines(review),
            "Worth a look": review.notices,
            "Variables": _variable_lines(terms.spec),
            "Models": [f"{model.name}: {model.formula} ({model.family})" for model in terms.spec.models],
            "What leaves": [review.what_leaves],
            "The researcher learns": self._learnt(),
            "Safeguards": safeguard_lines(review),
            "Left to the screen": review.awaiting_screen,
            "Permanently public": [
                f"On chain {terms.chain_id}: the parties' addresses, that you took part and when, and your "
                "ciphertexts; not the study's title, variables or names. The cryptography is neither post-quantum nor "
                "audited."
            ],
            "Who must collude": self._collusion(),
            "Waived": [finding.waiver for finding in review.findings if review.policy.waives(finding)],
            "Cost": [self.cost],
        }
        return {heading: lines for heading, lines in sections.items() if lines}

    def __str__(self) -> str:
        def wrapped(line: str) -> str:
            return textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    ", break_long_words=False)

        blocks = ["\n".join([heading, *map(wrapped, lines)]) for heading, lines in self.sections().items()]
        return printable("\n".join(blocks))

    def record(self) -> str:
        when = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
        return f"veilfit consent record, version 1\nAgreed for {self.review.home.card.label} at {when}\n\n{self}\n"

    def _party(self, card: Card) -> str:
        is_me = card.address == self.review.home.card.address
        mark = "you" if is_me else "pinned" if card in self.review.pinned else "NOT PINNED"
        # The mark and the address come first, so that no name can imitate them.
        return f"[{mark}] {card.address} {card.name}"

    def _roster(self, cards: tuple[Card, ...]) -> list[str]:
        pinned = {card.address for card in self.review.pinned}
        ordered = sorted(
            cards,
            key=lambda card: (card.address != self.review.home.card.address, card.address not in pinned),
        )
        rest = ordered[_ROSTER_LINES:]
        lines = [self._party(card) for card in ordered[:_ROSTER_LINES]]
        if rest:
            lines.append(f"and {len(rest):,} more, {sum(card.address in pinned for card in rest):,} of them pinned")
        return lines

    def _learnt(self) -> list[str]:
        terms = self.review.study.terms
        over = f"at least {terms.quorum} owners" if terms.guardians else f"all {len(terms.owners)} owners"
        lines = [f"Totals over {over}:", *self.review.schedule.sentences]
        if terms.spec.has_rounds:
            lines += ["Every owner learns each round's totals too, and can subtract its own rows from them."]
        return lines

    def _collusion(self) -> list[str]:
        review, terms = self.review, self.review.study.terms
        names = listing(card.name for card in pins.protectors(review.study, review.home.card, review.pinned))
        holder = "a holder of the study's key" if terms.spec.has_rounds else "the researcher"
        lines = [
            f"To read your sums, {holder} needs all of: {names}."
            if names
            else "Nobody whom you have pinned protects your sums: the researcher alone might read them."
        ]
        if terms.guardians:
            lines += ["Or all the other owners in the released set, whom the guardians vouch for."]
        if terms.spec.has_rounds:
            lines += [
                "A dishonest owner could steer the coefficients that you compute at, so you must trust each of "
                "them. The researcher cannot."
            ]
        return lines


Approval = bool | Callable[[Consent], bool]


def obtain_consent(review: Review, approval: Approval, cost: str, record: files.PathLike | None) -> None:
    """Raises unless the owner agrees."""
    consent = Consent(review, cost)
    is_recorded = _is_recorded(consent, record) if record else False
    if not (approval(consent) if callable(approval) else approval is True):
        raise PrivacyError("Consent was not given, so nothing was sent. In a program, pass consent=True.")
    # A wrong passphrase must stop here, before a record says that the owner took part.
    _ = review.home.identity
    if record and not is_recorded:
        files.write_secret(record, consent.record())


def _is_recorded(consent: Consent, record: files.PathLike) -> bool:
    """Whether a run that stopped before it signed has left this same record. Any other file there is refused."""
    if not os.path.isfile(record):  # noqa: PTH113 (Path.is_file raises in a folder that cannot be read)
        files.require_free(record)
        return False

    def without_time_and_cost(text: str) -> str:
        return re.sub(r" at [\d :-]{16} UTC\n", "\n", text, count=1).rpartition("\nCost\n")[0]

    wanted = consent.record()
    kept = files.read_bytes(record, 2 * len(wanted.encode())).decode(errors="replace")
    if without_time_and_cost(kept) != without_time_and_cost(wanted):
        raise HomeError(
            f"{record} exists already, and is not the record of this consent. Move it away, or choose another name."
        )
    return True


def _variable_lines(spec: Spec) -> list[str]:
    """Every recoding has a line of its own, since a study could use one to single people out."""
    names, recodings = [], []
    for column in spec.columns:
        detail = "/".join(column.levels) if column.levels else column.unit
        names.append(f"{column.name} ({detail})" if detail else column.name)
        if column.derive and column.derive != column.name:
            cuts = f", cut at {', '.join(map(numeral, column.breaks))}" if column.breaks else ""
            recodings.append(f"{column.name} is {column.derive}{cuts}.")
        if column.blank:
            recodings.append(f"Where {column.name} is missing, it counts as {column.blank}.")
        for level, values in column.merge.items():
            recodings.append(f"Where {column.name} is {' or '.join(values)}, it counts as {level}.")
        if column.missing:
            recodings.append(f"Rows are dropped where {column.name} is {' or '.join(column.missing)}.")
    if spec.missing:
        recodings.append(f"Rows are dropped where any variable is {' or '.join(spec.missing)}.")
    return [", ".join(names), *recodings]
