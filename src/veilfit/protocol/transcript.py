"""Replays a study from its signed submissions. Owners, the researcher and reviewers all use this."""

import hmac
from collections.abc import Callable, Sequence
from functools import cached_property

from veilfit.errors import FitError, StudyError, listing
from veilfit.protocol.formats import canonical
from veilfit.protocol.packing import Packing
from veilfit.protocol.paillier import PrivateKey
from veilfit.protocol.study import NO_INPUT, RELEASE_ROUND, Study
from veilfit.protocol.submission import Submission, set_hash
from veilfit.stats.sums.slots import from_units


class Transcript:
    def __init__(self, study: Study, key: PrivateKey, decrypt: Callable[[bytes], list[int]] | None = None) -> None:
        """`decrypt` stands in for the key's own, for a party that remembers totals."""
        self.study, self.key, self._decrypt = study, key, decrypt or key.decrypt
        self.state = study.outline.schedule.begin()
        self.submissions: list[Submission] = []

    @cached_property
    def packing(self) -> Packing:
        """The current round's."""
        return self.study.packing(self.state.round).narrowed(self.state.layout)

    @property
    def input(self) -> bytes:
        """A hash of the current round's requests, keyed so that the chain cannot confirm a guess."""
        if self.state.round == 1:
            return NO_INPUT
        p = int.from_bytes(self.key.prime)
        secret = min(p, self.key.public.n // p).to_bytes(self.key.public.width // 2)
        label = b"veilfit/%d/input" % self.study.version
        return hmac.digest(secret, label + canonical([self.state.round, self.state.commitment]), "sha256")

    def advance(self, submissions: Sequence[Submission], product: bytes | None = None) -> None:
        """Takes the whole of the current round, with its releases in quorum mode.

        `product` is the contract's, where it was asked. A node could lie about it, so it is checked.
        """
        owners = self._check_whole(submissions)
        own_product = self.key.public.multiply([each.ciphertexts for each in submissions])
        if product not in (None, own_product):
            raise FitError("The node's answer is not the product of the signed submissions. Use another --rpc.")
        packing = self.packing
        plaintexts = self._decrypt(own_product[: packing.size * self.key.public.width])
        self.state.advance(from_units(packing.layout, packing.unpack(plaintexts, owners), owners))
        self.submissions += submissions
        del self.packing

    def replay(self, submissions: Sequence[Submission]) -> None:
        """Advances through every round that these submissions cover."""
        while not self.state.is_over:
            current = [each for each in submissions if each.round in (self.state.round, RELEASE_ROUND)]
            if not current:
                return
            self.advance(current)

    def _check_whole(self, submissions: Sequence[Submission]) -> int:
        study, number, round_input = self.study, self.state.round, self.input
        included = [each.signer for each in submissions if each.round != RELEASE_ROUND]
        expected = {number: round_input, RELEASE_ROUND: set_hash(included)}
        for each in submissions:
            each.check(study)
            if expected.get(each.round) != each.input:
                raise StudyError(
                    f"The submission of {study.signers(each.round)[each.signer].label} does not follow from the "
                    f"study's history at round {number}, so nothing can be built on it. Check that no file is "
                    "missing or out of turn; otherwise open a new study."
                )
        present = {(each.round, each.signer) for each in submissions}
        needed = [(RELEASE_ROUND, each) for each in study.guardians] or [(number, each) for each in study.owners]
        if absent := [study.signers(at)[each].name for at, each in needed if (at, each) not in present]:
            raise FitError(f"Round {number} lacks {listing(absent)}. Wait for them, then try again.")
        if len(present) < len(submissions) or len(included) < study.terms.quorum:
            raise StudyError(f"Round {number} counts a party twice or falls short of its quorum. Ask for it again.")
        return len(included)
