"""One regression over many owners' rows, with no trusted server.

Names are imported on first use, so that `veilfit --help` and offline commands start quickly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from veilfit import outsource as outsource
    from veilfit.chain.local import local_node as local_node
    from veilfit.data.site import Site as Site
    from veilfit.errors import ChainError as ChainError
    from veilfit.errors import DataError as DataError
    from veilfit.errors import FitError as FitError
    from veilfit.errors import HomeError as HomeError
    from veilfit.errors import PrivacyError as PrivacyError
    from veilfit.errors import StudyError as StudyError
    from veilfit.errors import VeilfitError as VeilfitError
    from veilfit.owner.consent import Consent as Consent
    from veilfit.owner.departing import decline as decline
    from veilfit.owner.departing import leave as leave
    from veilfit.owner.guardian import release as release
    from veilfit.owner.ledger import history as history
    from veilfit.owner.review import Review as Review
    from veilfit.owner.review import check as check
    from veilfit.owner.scan import site_sums as site_sums
    from veilfit.owner.sending import submit as submit
    from veilfit.party.home import Home as Home
    from veilfit.party.relay import export_round as export_round
    from veilfit.party.relay import relay as relay
    from veilfit.party.roster import match_roster as match_roster
    from veilfit.party.roster import trust_roster as trust_roster
    from veilfit.party.setup import deploy as deploy
    from veilfit.party.setup import init as init
    from veilfit.party.setup import set_passphrase as set_passphrase
    from veilfit.party.setup import trust as trust
    from veilfit.party.status import Status as Status
    from veilfit.party.status import status as status
    from veilfit.protocol.identity import Card as Card
    from veilfit.protocol.study import Study as Study
    from veilfit.rehearsal import demo as demo
    from veilfit.rehearsal import rehearse as rehearse
    from veilfit.researcher.analyzing import analyze as analyze
    from veilfit.researcher.bundle import export_bundle as export_bundle
    from veilfit.researcher.bundle import verify as verify
    from veilfit.researcher.drafting import draft as draft
    from veilfit.researcher.funding import fund as fund
    from veilfit.researcher.opening import open_study as open_study
    from veilfit.results.analysis import Analysis as Analysis
    from veilfit.results.fit import Fit as Fit
    from veilfit.results.saved import load_fits as load_fits
    from veilfit.safeguards.policy import Policy as Policy

_MODULES = {
    "chain.local": ["local_node"],
    "data.site": ["Site"],
    "errors": [
        "ChainError",
        "DataError",
        "FitError",
        "HomeError",
        "PrivacyError",
        "StudyError",
        "VeilfitError",
    ],
    "owner.consent": ["Consent"],
    "owner.guardian": ["release"],
    "owner.ledger": ["history"],
    "safeguards.policy": ["Policy"],
    "owner.review": ["Review", "check"],
    "owner.scan": ["site_sums"],
    "owner.departing": ["decline", "leave"],
    "owner.sending": ["submit"],
    "party.home": ["Home"],
    "party.relay": ["export_round", "relay"],
    "party.roster": ["match_roster", "trust_roster"],
    "party.setup": ["deploy", "init", "set_passphrase", "trust"],
    "party.status": ["Status", "status"],
    "protocol.identity": ["Card"],
    "protocol.study": ["Study"],
    "rehearsal": ["demo", "rehearse"],
    "researcher.analyzing": ["analyze"],
    "researcher.bundle": ["export_bundle", "verify"],
    "researcher.drafting": ["draft"],
    "researcher.funding": ["fund"],
    "researcher.opening": ["open_study"],
    "results.analysis": ["Analysis"],
    "results.fit": ["Fit"],
    "results.saved": ["load_fits"],
}

# Type checkers cannot read a computed `__all__`, and would take it for an empty one. They use the imports above.
if not TYPE_CHECKING:
    __all__ = sorted(["outsource", *(name for names in _MODULES.values() for name in names)])


def __getattr__(name: str) -> object:
    if name == "outsource":
        return importlib.import_module("veilfit.outsource")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"veilfit.{module}"), name)
    raise AttributeError(f"module 'veilfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(globals()["__all__"])
