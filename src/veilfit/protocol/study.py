"""A study: its terms, the researcher's signature on them, and the pages in which it is published."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

from eth_utils.crypto import keccak
from pydantic import Field, StrictBool, StrictInt, model_validator

from veilfit import v1
from veilfit.errors import StudyError
from veilfit.names import repeated
from veilfit.protocol import signing
from veilfit.protocol.formats import (
    Address,
    Blob,
    Count,
    Document,
    Hash,
    Key,
    Signature,
    canonical,
    from_hex,
    plain,
    to_hex,
)
from veilfit.protocol.identity import Card, Identity
from veilfit.protocol.packing import Packing
from veilfit.protocol.paillier import KEY_BITS, PublicKey
from veilfit.protocol.roster import Seat, code_of, in_roll_order
from veilfit.records import Record, Text
from veilfit.safeguards.language import require_small_language
from veilfit.schedule import Schedule
from veilfit.stats.model.spec import Spec
from veilfit.stats.statistics.base import Stage

MIN_OWNERS = 3
MAX_OWNERS = 2000
MAX_GUARDIANS = 16
MAX_SUBMISSION_BYTES = 122_880
RELEASE_ROUND = 255
NO_INPUT = bytes(32)

PAGE_OWNERS = 280
"""The most in one page."""
_PAGE_BYTES = 88_000


class Page(NamedTuple):
    owners: list[str]
    text: bytes
    next: bytes

    @property
    def hash(self) -> bytes:
        return signing.hash_words(self.next, keccak(self.text), *self.owners)


class Decline(Document):
    """An owner's signed word that it will never send a study any sums, or as a leave, that its means may be known."""

    kind = "decline"
    max_bytes = 4096

    study: Hash
    chain_id: Count
    contract: Address
    signature: Signature
    is_leave: StrictBool = False

    @cached_property
    def signer(self) -> str | None:
        return signing.signer(
            _decline_digest(signing.Domain(self.chain_id, self.contract), self.study, self.is_leave), self.signature
        )


def _decline_digest(domain: signing.Domain, study: str, is_leave: bool) -> bytes:
    return domain.digest("Leave(bytes32 study)" if is_leave else "Decline(bytes32 study)", study)


class StudyDefinition(Record):
    """All that the researcher signs. From format 2 on, only its salted hash reaches the chain."""

    version: Literal[1, 2] = 1
    salt: Key | None = None
    statistics: Annotated[tuple[Text, ...], Field(max_length=100)] = ()
    layouts: Hash | None = None
    """A hash of every round's slots, so that two releases that lay sums out differently cannot meet in a total."""
    title: Text
    spec: Spec
    researcher: Card
    owners: Annotated[tuple[Card, ...], Field(min_length=MIN_OWNERS, max_length=MAX_OWNERS)]
    modulus: Blob
    chain_id: Count
    contract: Address
    first_block: Count
    """No log of the study is older, on the chain where it was first published."""
    page_owners: Annotated[StrictInt, Field(ge=1, le=PAGE_OWNERS)] = PAGE_OWNERS
    """As many as one transaction can seat on the study's chain."""
    guardians: Annotated[tuple[Card, ...], Field(max_length=MAX_GUARDIANS)] = ()
    quorum: Annotated[StrictInt, Field(ge=0, le=MAX_OWNERS)] = 0
    deadline: Annotated[StrictInt, Field(ge=0, lt=253_402_300_800)] = 0
    sealed_keys: Annotated[tuple[Blob, ...], Field(max_length=MAX_OWNERS)] = ()
    """With several rounds, a prime of the study's key for each owner."""
    declines: Annotated[tuple[Decline, ...], Field(max_length=MAX_OWNERS)] = ()
    """From earlier studies, to show why this roster is shorter."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.version == 1) != (self.salt is None):
            raise ValueError("a study has a salt from format 2 on, and not before")
        if self.version == 1 and self.page_owners != PAGE_OWNERS:
            raise ValueError("a study chooses the size of its pages from format 2 on, and not before")
        n = int.from_bytes(self.modulus)
        if n.bit_length() not in KEY_BITS or n.bit_length() != 8 * len(self.modulus) or n % 2 == 0:
            raise ValueError("the Paillier key must be odd and have 2048 or 3072 bits")
        for cards in (self.owners, self.guardians):
            if twice := repeated(card.address for card in cards):
                raise ValueError(f"{twice} is listed twice")
        parties = {(card.address, card.key) for card in (self.researcher, *self.owners, *self.guardians)}
        if repeated(address for address, _ in parties) or repeated(key.hex() for _, key in parties):
            raise ValueError("two different cards share an address or a key")
        if len({bool(self.guardians), bool(self.quorum), bool(self.deadline)}) > 1:
            raise ValueError("guardians, quorum and deadline go together")
        if self.guardians and not MIN_OWNERS <= self.quorum <= len(self.owners):
            raise ValueError(f"quorum must lie between {MIN_OWNERS} and the number of owners")
        if self.spec.has_rounds and self.guardians:
            raise ValueError("a study of several rounds needs every owner, so it cannot have a quorum")
        if self.spec.has_rounds and self.researcher.address in {card.address for card in self.owners}:
            raise ValueError("in a study of several rounds the researcher cannot be an owner")
        if len(self.sealed_keys) != len(self.owners) * self.spec.has_rounds:
            raise ValueError("the key must be sealed to each owner of a study of several rounds, and to no other")
        return self


@dataclass(frozen=True)
class Outline:
    """What follows from a study's terms, signed or not."""

    terms: StudyDefinition

    @cached_property
    def schedule(self) -> Schedule | v1.Schedule:
        spec = self.terms.spec
        if self.terms.version == 1:
            return v1.Schedule(spec)
        require_small_language(spec)
        return Schedule(spec, len(self.terms.owners))

    @property
    def statistic_ids(self) -> tuple[str, ...]:
        return self.schedule.statistic_ids if isinstance(self.schedule, Schedule) else ()

    @cached_property
    def key(self) -> PublicKey:
        return PublicKey(int.from_bytes(self.terms.modulus))

    @cached_property
    def domain(self) -> signing.Domain:
        return signing.Domain(self.terms.chain_id, self.terms.contract)

    @cached_property
    def packings(self) -> dict[Stage, Packing]:
        return packings_of(self.schedule, self.key.n)

    @cached_property
    def sizes(self) -> list[int]:
        """Ciphertexts per submission in round 1, round 2 and later rounds, as the contract takes them."""
        return [
            self.packings[self.schedule.stage(number)].size if number <= self.schedule.rounds else 0
            for number in (1, 2, 3)
        ]

    @cached_property
    def layouts_hash(self) -> str:
        described: list[object] = []
        for stage, packing in self.packings.items():
            slots = [f"{slot.decimals} {slot.least:x} {slot.limit:x}" for slot in packing.layout.values()]
            described.append([stage, list(packing.layout), slots, packing.description])
        return to_hex(hashlib.sha256(canonical(described)).digest())

    @property
    def pad_context(self) -> bytes:
        return b"veilfit/%d/pad" % self.terms.version + self.digest + from_hex(self.terms.layouts or "")

    @cached_property
    def pages(self) -> list[Page]:
        text = canonical({"version": self.terms.version, **plain(self.terms)})
        if self.terms.version > 1:
            text = keccak(text)
        owners = [card.address for card in self.terms.owners]
        pages, following, size = list[Page](), NO_INPUT, self.terms.page_owners
        for i in reversed(range(max(-(-len(text) // _PAGE_BYTES), -(-len(owners) // size)))):
            seats, part = owners[i * size :][:size], text[i * _PAGE_BYTES :][:_PAGE_BYTES]
            pages.insert(0, Page(seats, part, following))
            following = pages[0].hash
        return pages

    @cached_property
    def digest(self) -> bytes:
        terms = self.terms
        return self.domain.digest(
            "Study(address researcher,bytes modulus,uint8[3] sizes,uint8 rounds,uint16 quorum,uint40 deadline,"
            "address[] guardians,bytes32 firstPage)",
            terms.researcher.address,
            keccak(terms.modulus),
            signing.hash_words(*self.sizes),
            self.schedule.rounds,
            terms.quorum,
            terms.deadline,
            signing.hash_words(*(card.address for card in terms.guardians)),
            self.pages[0].hash,
        )


def packings_of(schedule: Schedule | v1.Schedule, n: int) -> dict[Stage, Packing]:
    """Refuses a study whose submissions would not fit in one transaction."""
    most = MAX_SUBMISSION_BYTES // PublicKey(n).width
    packings = {}
    for stage in schedule.stages:
        layout = schedule.layouts[stage]
        fits = sum(slot.radix.bit_length() - 1 for slot in layout.values()) <= most * n.bit_length()
        if not fits or (packing := Packing(layout, n)).size > most:
            raise StudyError(
                f"A submission of {len(layout):,} sums would take more than the {most} ciphertexts that fit in one "
                "transaction. Declare `range` and `decimals` for the columns, or use fewer terms."
            )
        packings[stage] = packing
    return packings


class Study(Document):
    kind = "study"
    max_bytes = 8_000_000
    versions = (1, 2)

    terms: StudyDefinition
    signature: Signature

    @classmethod
    def signed(cls, terms: StudyDefinition, researcher: Identity) -> "Study":
        """In the current format, under the definition's salt or a fresh one."""
        terms = terms.model_copy(update={"version": cls.versions[-1], "salt": terms.salt or secrets.token_bytes(32)})
        outline = Outline(terms)
        terms = terms.model_copy(update={"statistics": outline.statistic_ids, "layouts": outline.layouts_hash})
        # The layouts do not depend on their own hash, and a wide study's take long to build.
        complete = Outline(terms)
        vars(complete).update(vars(outline) | {"terms": terms})
        study = cls.model_construct(terms=terms, signature=researcher.sign(complete.digest))
        vars(study)["outline"] = complete
        return cls.model_validate(study)

    @property
    def version(self) -> int:
        return self.terms.version

    @model_validator(mode="after")
    def _signed(self) -> Self:
        terms, outline = self.terms, self.outline
        if self.version > 1 and (terms.statistics, terms.layouts) != (outline.statistic_ids, outline.layouts_hash):
            raise StudyError(
                "The study asks for other sums than this veilfit would send: it was opened by another release, or has "
                "been altered. Install the researcher's release of veilfit, or ask for the study again."
            )
        if signing.signer(self.outline.digest, self.signature) != self.terms.researcher.address:
            raise ValueError("the researcher's signature does not match")
        return self

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.terms)

    @cached_property
    def id(self) -> str:
        return to_hex(self.outline.digest)

    @cached_property
    def owners(self) -> dict[str, Card]:
        return {card.address: card for card in self.terms.owners}

    @cached_property
    def guardians(self) -> dict[str, Card]:
        return {card.address: card for card in self.terms.guardians}

    @cached_property
    def roster(self) -> list[Seat]:
        terms = self.terms
        roles = {"researcher": (terms.researcher,), "owner": terms.owners, "guardian": terms.guardians}
        return in_roll_order(Seat(role, card) for role, cards in roles.items() for card in cards)

    @cached_property
    def roster_code(self) -> str:
        """The same for every study of these parties in these roles."""
        return code_of(self.roster)

    def signers(self, round_number: int) -> dict[str, Card]:
        return self.guardians if round_number == RELEASE_ROUND else self.owners

    def packing(self, round_number: int) -> Packing:
        stage = self.outline.schedule.stage(1 if round_number == RELEASE_ROUND else round_number)
        return self.outline.packings[stage]

    def decline(self, owner: Identity, is_leave: bool = False) -> Decline:
        signature = owner.sign(_decline_digest(self.outline.domain, self.id, is_leave))
        return self.decline_with(signature).model_copy(update={"is_leave": is_leave})

    def decline_with(self, signature: bytes) -> Decline:
        return Decline(study=self.id, chain_id=self.terms.chain_id, contract=self.terms.contract, signature=signature)


def ascending(addresses: Iterable[str]) -> list[str]:
    return sorted(addresses, key=from_hex)
