"""One owner's part in one study, round by round, with no network."""

import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from pathlib import Path

from veilfit import files
from veilfit.errors import PrivacyError, listing
from veilfit.owner import rules
from veilfit.owner.consent import Consent
from veilfit.owner.ledger import Entry, Ledger
from veilfit.owner.policy import Finding, Policy
from veilfit.owner.review import Review, require_waived
from veilfit.protocol.paillier import PrivateKey
from veilfit.protocol.provenance import Posted, Transaction
from veilfit.protocol.study import NO_INPUT
from veilfit.protocol.submission import Submission, make_submission
from veilfit.protocol.transcript import Transcript
from veilfit.stats.cells import screen_sums
from veilfit.stats.course import Course
from veilfit.stats.sums.slots import Sums
from veilfit.stats.weighted import site_step

log = logging.getLogger("veilfit")

Approval = bool | Callable[[Consent], bool]


@dataclass(frozen=True)
class Sent:
    rounds: int
    transactions: list[Transaction] = field(default_factory=list)
    """Those that this call paid for."""
    reply: Submission | None = field(default=None, repr=False)
    """What was written for a relay. None once the study needs no more."""


def recorded_submission(entry: Entry) -> Submission:
    if not isinstance(entry.message, Submission):
        raise PrivacyError(f"This party declined the study on {entry.time[:10]}, for good. Ask for a new study.")
    return entry.message


class Participant:
    def __init__(self, review: Review, enforce: Callable[[Iterable[Finding], Policy], None] = require_waived) -> None:
        """A rehearsal passes its own `enforce`, since its files are all local."""
        self.review, self.study, self.home = review, review.study, review.home
        self.tally = review.require_readable()
        self.ledger = Ledger(self.home)
        self.policy = review.policy
        self._enforce, self._dataset = enforce, review.dataset
        if review.conflict:
            raise PrivacyError(review.conflict)
        self.has_consented = review.signed is not None
        if review.signed and review.signed.contribution:
            self._dataset = review.signed.contribution.dataset
            self.policy = self.policy.waiving(review.signed.waivers)
        else:
            self._require(review.findings)

    @cached_property
    def transcript(self) -> Transcript:
        """Only a study of several rounds gives owners its key."""
        sealed = self.study.terms.sealed_keys[list(self.study.owners).index(self.home.card.address)]
        return Transcript(self.study, PrivateKey(self.study.outline.key, self.home.identity.unseal(sealed)))

    @cached_property
    def course(self) -> Course:
        if self.study.terms.spec.has_rounds:
            return self.transcript.course
        return Course(self.study.outline.plan, len(self.study.owners))

    def obtain_consent(self, approval: Approval, cost: str, record: files.PathLike | None) -> None:
        if self.has_consented:
            if record and not Path(record).exists():
                log.warning(
                    "Consent was given earlier, so no record is written now. `veilfit history` has the details."
                )
            return
        if record:
            files.require_free(record)
        consent = Consent(self.review, cost)
        if not (approval(consent) if callable(approval) else approval is True):
            raise PrivacyError("Consent was not given, so nothing was sent. In a program, pass consent=True.")
        _ = self.home.identity
        if record:
            files.write_new(record, consent.record())
        self.has_consented = True

    def submission(self) -> Submission:
        """The current round's submission. It is in the ledger before any caller sees it, and never made twice."""
        course, study = self.course, self.study
        if entry := self.ledger.entry(study, course.round):
            return recorded_submission(entry)
        if not self.has_consented:
            raise PrivacyError("Consent was not given, so nothing was sent.")
        round_input = NO_INPUT if course.round == 1 else self.transcript.input
        message = make_submission(study, self.home.identity, course.round, round_input, self._sums())
        contribution = None
        if course.stage != "steps":
            contribution = self.review.contribution(with_hashes=True).model_copy(update={"dataset": self._dataset})
        entry = Entry.now(
            study,
            kind=course.stage,
            round=course.round,
            message=message,
            contribution=contribution,
            waivers=self.policy.waive,
        )
        with self.home.exclusively():
            # Again, since another command may have sent the same data meanwhile.
            if contribution:
                self._require(self.ledger.findings(study, contribution, self.policy))
            standing = self.ledger.record(entry)
        if contribution and standing.contribution and not contribution.has_same_values(standing.contribution):
            raise PrivacyError(
                "Another command has just signed other rows for this study. Those stand; these were not sent."
            )
        return recorded_submission(standing)

    def learn(self, posted: Sequence[Posted]) -> None:
        """Checks a whole round, and derives the next from its total."""
        number = self.course.round
        self.transcript.advance([each.submission for each in posted])
        self.home.archive(self.study, number, posted)

    def _require(self, findings: Iterable[Finding]) -> None:
        self._enforce(findings, self.policy)

    def _sums(self) -> Sums:
        course, spec, tally = self.course, self.study.terms.spec, self.tally
        if course.stage == "screen":
            return screen_sums(course.layout, tally.cells)
        sums: dict[Hashable, Fraction] = {}
        if course.stage == "moments":
            pooled = {cell: course.screened.get(cell) for cell in rules.rare_cells(tally, self.policy)}
            thin = {cell: count for cell, count in pooled.items() if count is not None and count < self.policy.min_cell}
            self._require(rules.rare_findings(spec, thin, "over all sites"))
            sums.update(self.review.scan.sums(tally))

        screened = rules.screened_groups(spec, tally, self.policy)
        for index, step in course.steps.items():
            design = course.plan.iterated[index]
            watched = [
                j
                for j, column in enumerate(design.columns)
                if not any(rules.rests_on(each, screened) for each in column)
            ]
            found = site_step(design, step, tally.frozen.values, spec.site_effects, watched)
            if found.exposure > self.policy.max_leverage:
                self._require(
                    [self._exposure(design.model.name, found.exposure, tally.frozen.place(found.exposed_row))]
                )
            sums |= {("model", index, key): value for key, value in found.sums.items()}
        return sums

    def _exposure(self, model: str, leverage: float, place: str) -> Finding:
        moving = listing(self.course.unsettled)
        cause = f" The data may be separated on {moving}, or a party may be steering the fit." if moving else ""
        return Finding(
            "leverage",
            f"Under the weights of round {self.course.round} of model {model!r}, {place} has leverage {leverage:.4f}, "
            f"so the sums could expose it.{cause}",
        )
