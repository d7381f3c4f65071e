"""Signed submissions: how an owner or a guardian makes one, and how anyone checks it."""

from collections.abc import Iterable
from concurrent.futures import Future
from typing import Annotated

from eth_utils.crypto import keccak
from pydantic import Field, StrictBool, StrictInt

from veilfit.errors import PrivacyError, StudyError
from veilfit.protocol import signing
from veilfit.protocol.formats import Address, Blob, Document, Hash, Key, Signature
from veilfit.protocol.identity import Identity
from veilfit.protocol.packing import Packing
from veilfit.protocol.pads import Pads
from veilfit.protocol.study import MAX_OWNERS, NO_INPUT, RELEASE_ROUND, Study, ascending
from veilfit.stats.sums.slots import SiteSums, to_units

FORMAT_1_IS_CLOSED = (
    "The study is in format 1, whose rounds can leak, so no more of them are signed. Ask the researcher to upgrade "
    "veilfit and open it again."
)


class Submission(Document):
    kind = "reply"
    max_bytes = 200_000

    study: Hash
    round: Annotated[StrictInt, Field(ge=1, le=RELEASE_ROUND)]
    input: Key
    """A hash of what the round computed at; for a release, of the set of owners."""
    signer: Address
    ciphertexts: Blob
    signature: Signature

    def digest(self, study: Study) -> bytes:
        return _digest(study, self.round, self.input, self.ciphertexts)

    def check(self, study: Study) -> None:
        """Everything that the contract checks and that needs no state."""
        key = study.outline.key
        if self.study != study.id:
            fault = "belongs to another study"
        elif self.round != RELEASE_ROUND and self.round > study.outline.schedule.rounds:
            fault = "is for a round that the study does not have"
        elif self.signer not in study.signers(self.round):
            fault = "is from a party that is not on the roster"
        elif len(self.ciphertexts) != key.width * study.packing(self.round).size:
            fault = "has the wrong length"
        elif not all(0 < each < key.n**2 for each in key.split(self.ciphertexts)):
            fault = "holds a number that is not a ciphertext"
        elif signing.signer(self.digest(study), self.signature) != self.signer:
            fault = "has been altered: its signature does not match"
        else:
            return
        raise StudyError(f"The submission of {self.signer} for round {self.round} {fault}. Ask for it again.")


class RoundFile(Document):
    """A finished round's submissions, for an owner with no network."""

    kind = "round"
    max_bytes = 400_000_000

    submissions: Annotated[tuple[Submission, ...], Field(min_length=1, max_length=MAX_OWNERS)]
    is_last: StrictBool = False
    """The relay's word that no round follows. Nobody signs it, and an owner's session does not rely on it."""


def set_hash(owners: Iterable[str]) -> bytes:
    return signing.hash_words(*ascending(owners))


def make_submission(
    study: Study,
    owner: Identity,
    round_number: int,
    round_input: bytes,
    sums: SiteSums,
    packing: Packing | None = None,
    blindings: Future[list[int]] | None = None,
) -> Submission:
    """`packing` is this round's, if it carries less than its stage can. `blindings` may still be under way."""
    if study.version == 1:
        raise PrivacyError(FORMAT_1_IS_CLOSED)
    terms = study.terms
    packing = packing or study.packing(round_number)
    units = to_units(packing.layout, sums, len(terms.owners))
    pads = _pads(study, round_number, round_input, packing.size)
    # With no guardians named, every owner is one, and takes its share back inside its own submission.
    net = pads.net(owner, terms.guardians) if terms.guardians else pads.net(owner, terms.owners, terms.owners)
    packed = packing.pack(units)
    padded = [(plaintext + pad) % pads.n for plaintext, pad in zip(packed, net, strict=True)]
    ciphertexts = study.outline.key.encrypt(padded, blindings.result() if blindings else None)
    return _signed(study, owner, round_number, round_input, ciphertexts)


def make_release(study: Study, guardian: Identity, included: list[str]) -> Submission:
    net = _pads(study, 1, NO_INPUT, study.packing(1).size).net(
        guardian, owners=[study.owners[address] for address in included]
    )
    return _signed(study, guardian, RELEASE_ROUND, set_hash(included), study.outline.key.encrypt(net))


def _pads(study: Study, round_number: int, round_input: bytes, size: int) -> Pads:
    outline = study.outline
    return Pads(outline.pad_context, round_number, round_input, outline.key.n, size)


def _digest(study: Study, round_number: int, round_input: bytes, ciphertexts: bytes) -> bytes:
    kind = "Submission(bytes32 study,uint8 round,bytes32 input,bytes ciphertexts)"
    return study.outline.domain.digest(kind, study.id, round_number, round_input, keccak(ciphertexts))


def _signed(study: Study, party: Identity, round_number: int, round_input: bytes, ciphertexts: bytes) -> Submission:
    key = study.outline.key
    # The contract wants the stage's full length. The number 1 encrypts zero, and costs a quarter of the gas.
    ciphertexts += key.join([1] * (study.packing(round_number).size - len(ciphertexts) // key.width))
    return Submission(
        study=study.id,
        round=round_number,
        input=round_input,
        signer=party.address,
        ciphertexts=ciphertexts,
        signature=party.sign(_digest(study, round_number, round_input, ciphertexts)),
    )
