"""What all of veilfit's JSON documents share: a name, a version, a size limit and one canonical form."""

import base64
import itertools
import json
import re
from typing import Annotated, Any, ClassVar, Self

from eth_utils.address import to_checksum_address
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, StrictInt, ValidationError

from veilfit.errors import StudyError
from veilfit.protocol.faults import faults
from veilfit.records import Record

MAX_JSON_DEPTH = 64
# The closing quote is optional, so that an unclosed string cannot make the search quadratic.
_ALL_BUT_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^][{}"]++)++', re.DOTALL)
_DEPTH_STEP = {"[": 1, "{": 1, "]": -1, "}": -1}


def parse_json(source: str | bytes) -> Any:
    """json.loads, with a ValueError for deep nesting.

    py_ecc, which eth-account imports, raises the recursion limit to 100,000. Python 3.11's parser then overflows the
    C stack, which kills the process, before it would raise RecursionError.
    """
    text = source if isinstance(source, str) else source.decode(json.detect_encoding(source), "surrogatepass")
    depths = itertools.accumulate(map(_DEPTH_STEP.__getitem__, _ALL_BUT_BRACKETS.sub("", text)))
    if any(depth > MAX_JSON_DEPTH for depth in depths):
        raise ValueError(f"brackets nest more than {MAX_JSON_DEPTH} deep")
    return json.loads(text)


def _from_base64(value: object) -> object:
    return base64.b64decode(value, validate=True) if isinstance(value, str) else value


Blob = Annotated[
    bytes,
    BeforeValidator(_from_base64),
    PlainSerializer(lambda value: base64.b64encode(value).decode(), when_used="json"),
]
Key = Annotated[Blob, Field(min_length=32, max_length=32)]
Signature = Annotated[Blob, Field(min_length=64, max_length=64)]
Address = Annotated[str, Field(pattern="^0x[0-9a-fA-F]{40}$"), AfterValidator(to_checksum_address)]
Hash = Annotated[str, Field(pattern="^0x[0-9a-f]{64}$")]
Count = Annotated[StrictInt, Field(ge=0, lt=2**63)]


def to_hex(raw: bytes) -> str:
    return "0x" + bytes(raw).hex()


def from_hex(text: str) -> bytes:
    return bytes.fromhex(text.removeprefix("0x"))


def plain(record: Record) -> dict[str, Any]:
    """Defaults are left out, so that a later release can add a field without changing any hash."""
    return record.model_dump(mode="json", exclude_defaults=True)


def canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


class Document(Record):
    """A record that is stored as a file of its own."""

    kind: ClassVar[str]
    max_bytes: ClassVar[int]
    versions: ClassVar[tuple[int, ...]] = (1,)
    """Each kind has its own."""

    @property
    def version(self) -> int:
        return self.versions[-1]

    def to_json(self) -> str:
        header = {"format": f"veilfit-{self.kind}", "version": self.version}
        return json.dumps(header | plain(self), indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, source: str = "The text") -> Self:
        again = f"Ask for the {cls.kind} again from whoever made it."
        if len(text) > cls.max_bytes:
            raise StudyError(f"{source} is larger than the {cls.max_bytes:,} bytes that a {cls.kind} may be. {again}")
        try:
            fields = parse_json(text)
        except ValueError:
            raise StudyError(f"{source} is not a veilfit {cls.kind}: it is not JSON. Check the path.") from None
        if not isinstance(fields, dict) or fields.pop("format", None) != f"veilfit-{cls.kind}":
            raise StudyError(f"{source} is not a veilfit {cls.kind}. Check the path.")
        version = fields.pop("version", None)
        if type(version) is not int or version not in cls.versions:
            raise StudyError(f"{source} is in a format version that this veilfit does not know. Upgrade veilfit.")
        try:
            document = cls.model_validate(fields)
        except ValidationError as error:
            raise StudyError(f"{source} is damaged or has been altered ({faults(error)[0]}). {again}") from None
        if document.version != version:
            raise StudyError(f"{source} is damaged or has been altered (it is not of version {version}). {again}")
        return document
