"""An owner with no network: it writes each reply to a file, and learns each round from one."""

import time
from collections.abc import Sequence

from veilfit import files
from veilfit.errors import StudyError
from veilfit.owner.consent import Approval, obtain_consent
from veilfit.owner.ledger import Ledger, old_copy
from veilfit.owner.review import Review
from veilfit.party.home import Home
from veilfit.protocol.provenance import Posted
from veilfit.protocol.study import Study
from veilfit.protocol.submission import RoundFile, Submission


class FileChannel:
    def __init__(
        self,
        study: Study,
        home: Home,
        output: files.PathLike,
        after: RoundFile | files.PathLike | None,
        approval: Approval,
        record: files.PathLike | None,
    ) -> None:
        self.study, self.home, self.output, self.approval, self.record = study, home, output, approval, record
        self.reply: Submission | None = None
        self._rounds = home.archived(study)
        if after is not None:
            self._add_round(after)

    def ask_consent(self, review: Review) -> None:
        if 0 < self.study.terms.deadline < time.time():
            raise StudyError("By this machine's clock the study's deadline has passed, so nothing was signed.")
        self.prepare(1)
        obtain_consent(review, self.approval, "Nothing: whoever relays the reply pays.", self.record)

    def prepare(self, round_number: int) -> None:
        if Ledger(self.home).entry(self.study, round_number):
            return
        if round_number in self._rounds:
            raise old_copy(f"The round's file holds this party's answer to round {round_number}")
        files.require_free(self.output)

    def send(self, submission: Submission) -> None:
        if submission.round not in self._rounds:
            files.write_new(self.output, submission.to_json())
            self.reply = submission

    def collect(self, round_number: int) -> Sequence[Posted] | None:
        return self._rounds.get(round_number)

    def _add_round(self, source: RoundFile | files.PathLike) -> None:
        if not self.study.terms.spec.has_rounds:
            raise StudyError("This study has one round, so --after has no use. Leave it out.")
        submissions = files.load(RoundFile, source).submissions
        if submissions[0].study != self.study.id:
            raise StudyError("The round file belongs to another study. Ask the relay for this study's.")
        if submissions[0].round > (following := len(self._rounds) + 1):
            raise StudyError(f"This owner needs the file of round {following} first. Ask the relay for it.")
        self._rounds.setdefault(submissions[0].round, [Posted(submission=submission) for submission in submissions])
