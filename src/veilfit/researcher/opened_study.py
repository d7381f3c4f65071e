"""What a researcher's home keeps of each study that it opened."""

from pydantic import Field

from veilfit.errors import HomeError
from veilfit.party.home import Home
from veilfit.protocol.formats import Blob, plain
from veilfit.protocol.paillier import PrivateKey
from veilfit.protocol.provenance import Transaction
from veilfit.protocol.study import Study
from veilfit.records import Record


class OpenedStudy(Record):
    study: Study
    sealed_key: Blob = Field(repr=False)
    """Sealed to the party's own card, so that its passphrase protects this too."""
    opening: tuple[Transaction, ...] = ()

    @classmethod
    def load(cls, home: Home, study_id: str) -> "OpenedStudy":
        fields = home.recall("study", study_id)
        if fields is None:
            raise HomeError(f"{home.path} did not open this study, so it lacks the key. Use the researcher's --home.")
        return cls.model_validate(fields)

    def save(self, home: Home) -> None:
        home.note("study", self.study.id, plain(self))

    def key(self, home: Home) -> PrivateKey:
        return PrivateKey(self.study.outline.key, home.identity.unseal(self.sealed_key))
