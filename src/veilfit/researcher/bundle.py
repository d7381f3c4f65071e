"""A bundle lets a reviewer recompute a fit, and still read no one owner's sums."""

import math
from typing import Any

from eth_utils.crypto import keccak
from pydantic import Field

from veilfit import files
from veilfit.errors import ChainError, StudyError
from veilfit.party.home import Home, HomeLike
from veilfit.protocol import signing
from veilfit.protocol.formats import Blob, Document, Signature, canonical, plain
from veilfit.protocol.paillier import PrivateKey
from veilfit.protocol.provenance import Posted, Transaction
from veilfit.protocol.study import RELEASE_ROUND, Study
from veilfit.protocol.submission import set_hash
from veilfit.protocol.transcript import Transcript
from veilfit.records import Record
from veilfit.researcher.analyzing import analyze
from veilfit.researcher.opened_study import OpenedStudy
from veilfit.results.analysis import Analysis

DISCLOSURE = (
    "The bundle holds the study's key. Whoever has it can read the pooled totals, and so fit any linear model on the "
    "study's terms. The pads hide each owner's sums. The safeguards keep single rows from showing in the totals, "
    "unless the study is exact or of format 1, or an owner waived one. They are not differential privacy."
)


class Contents(Record):
    study: Study
    prime: Blob = Field(repr=False)
    opening: tuple[Transaction, ...]
    posted: tuple[Posted, ...]
    results: dict[str, Any]

    def digest(self) -> bytes:
        return self.study.outline.domain.digest("Bundle(bytes32 contents)", keccak(canonical(plain(self))))


class Bundle(Document):
    kind = "bundle"
    max_bytes = 500_000_000
    versions = Study.versions

    contents: Contents
    signature: Signature

    @property
    def version(self) -> int:
        return self.contents.study.version


def export_bundle(
    study: Study | files.PathLike,
    output: files.PathLike | None = None,
    *,
    home: HomeLike = None,
    rpc: str | None = None,
) -> Bundle:
    """The bundle discloses the pooled totals to whoever gets it."""
    home = Home.of(home)
    analysis = analyze(study, home=home, rpc=rpc)
    contents = Contents(
        study=analysis.study,
        prime=OpenedStudy.load(home, analysis.study.id).key(home).prime,
        opening=tuple(analysis.opening),
        posted=tuple(analysis.posted),
        results=analysis.to_dict(),
    )
    bundle = Bundle(contents=contents, signature=home.identity.sign(contents.digest()))
    if output:
        files.write_secret(output, bundle.to_json())
    return bundle


def verify(bundle: Bundle | files.PathLike, *, rpc: str | None = None) -> Analysis:
    """Recomputes the fit from the signed submissions. With `rpc`, also checks that the chain holds them."""
    bundle = files.load(Bundle, bundle)
    contents, study = bundle.contents, bundle.contents.study
    try:
        signer = signing.signer(contents.digest(), bundle.signature)
    except (ValueError, RecursionError):
        signer = None
    if signer != study.terms.researcher.address:
        raise _altered("the researcher's signature on it does not match")
    transcript = Transcript(study, PrivateKey(study.outline.key, contents.prime))
    transcript.replay([each.submission for each in contents.posted])
    if not transcript.state.is_over or len(transcript.submissions) != len(contents.posted):
        raise _altered("its submissions are not exactly the study's rounds")
    analysis = Analysis(study, transcript.state, contents.opening, contents.posted)
    if path := _difference(contents.results, analysis.to_dict(), "results"):
        raise _altered(f"{path} is not what the submissions give")
    if rpc:
        _check_chain(contents, rpc)
    return analysis


def _altered(cause: str) -> StudyError:
    return StudyError(f"The bundle does not verify: {cause}. Do not rely on it; ask the researcher to export it again.")


def _difference(claimed: Any, found: Any, path: str) -> str | None:
    """The first claim that differs. Tail areas may differ in their last digits between machines."""
    if isinstance(claimed, dict) and isinstance(found, dict):
        parts = [(each, found.get(key, ...), f"{path}.{key[:60]}") for key, each in claimed.items()]
    elif isinstance(claimed, list) and isinstance(found, list) and len(claimed) == len(found):
        parts = [(each, found[i], f"{path}[{i}]") for i, each in enumerate(claimed)]
    elif isinstance(claimed, float) and isinstance(found, float):
        return None if math.isclose(claimed, found, rel_tol=1e-9, abs_tol=1e-300) else path
    else:
        return None if claimed == found else path
    return next(filter(None, (_difference(*part) for part in parts)), None)


def _check_chain(contents: Contents, rpc: str) -> None:
    from veilfit.chain.node import Node
    from veilfit.chain.study_contract import StudyContract

    study = contents.study
    on_chain = StudyContract(Node(rpc), study)
    on_chain.require_published()
    submissions = [each.submission for each in contents.posted]
    for number in sorted({each.round for each in submissions}):
        if not on_chain.holds([each for each in submissions if each.round == number]):
            raise ChainError(
                f"The contract holds other submissions for round {number} than the bundle. Do not rely on it."
            )
    included = [each.signer for each in submissions if each.round != RELEASE_ROUND]
    if study.guardians and on_chain.closed_set() != set_hash(included):
        raise ChainError("The round closed with another set of owners than the bundle's. Do not rely on it.")
    cited = {each.hash for each in contents.opening} | {
        each.transaction for each in contents.posted if each.transaction
    }
    if strays := [each for each in sorted(cited) if not on_chain.was_touched_by(each)]:
        raise ChainError(
            f"The submissions are on the chain, but the node does not show {strays[0]} as a transaction of this study. "
            "If it has pruned its receipts, use another --rpc."
        )
