"""Whether a study needs another round. That follows from the totals, so it takes the study's key."""

import base64

from veilfit.chain.study_contract import StudyContract
from veilfit.errors import FitError, HomeError, StudyError
from veilfit.party.decrypted import remembering_transcript
from veilfit.party.home import Home
from veilfit.protocol.paillier import PrivateKey
from veilfit.protocol.study import Study


def ends_with(on_chain: StudyContract, complete_round: int, home: Home) -> bool | None:
    """None if this home cannot tell. It is only advice, so a locked home or a spoilt round stops nothing here."""
    study = on_chain.study
    if complete_round == study.outline.schedule.rounds:
        return True
    try:
        if not (sealed := _sealed_key(study, home)):
            return None
        transcript = remembering_transcript(study, PrivateKey(study.outline.key, home.identity.unseal(sealed)), home)
        archived = home.archived(study)
        for number in range(1, complete_round + 1):
            posted = on_chain.fetch(number, on_chain.receipts(number), archived.get(number, ()))
            transcript.replay([post.submission for post in posted])
    except (HomeError, FitError, StudyError):
        return None
    return transcript.state.is_over


def _sealed_key(study: Study, home: Home) -> bytes | None:
    if opened := home.recall("study", study.id):
        return base64.b64decode(opened["sealed_key"])
    return dict(zip(study.owners, study.terms.sealed_keys, strict=False)).get(home.card.address)
