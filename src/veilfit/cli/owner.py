"""Commands for owners and guardians."""

from argparse import Namespace
from typing import Any

import veilfit
from veilfit import files
from veilfit.cli import shared
from veilfit.cli.terminal import confirm, has_terminal, say, show, show_json
from veilfit.errors import listing
from veilfit.views.review import sums_text

_KINDS = {
    "screen": "counts",
    "moments": "sums",
    "steps": "weighted sums",
    "release": "release",
    "decline": "decline",
    "leave": "leave",
}


def _rule_options(arguments: Namespace) -> dict[str, Any]:
    options = {key: getattr(arguments, key) for key in ("policy", "waive", "dataset")}
    return options | {"home": shared.home(arguments), "site": shared.site(arguments)}


def run_check(arguments: Namespace) -> int:
    review = veilfit.check(arguments.study, arguments.data, **_rule_options(arguments))
    if arguments.json:
        show_json(review.to_dict())
    else:
        if arguments.sums and not review.problems:
            show(sums_text(review.sums()) + "\n\n")
        show(review)
    if arguments.note:
        files.write_new(arguments.note, review.note())
        say(f"The note for the researcher is in {arguments.note}. Read it before you send it.")
    if not review.ok:
        causes = ["the problems in the data"] if review.problems else []
        causes += dict.fromkeys(f"the rule {finding.waiver}" for finding in review.refusals)
        if review.conflict:
            causes.append("an earlier answer to this study")
        say(f"veilfit: `submit` would refuse, for {listing(causes)}. The report gives the way on for each.")
    return int(not review.ok)


def run_submit(arguments: Namespace) -> None:
    def ask(consent: "veilfit.Consent") -> bool:
        say(consent)
        confirm("Send?", arguments.yes)
        return True

    options = {key: getattr(arguments, key) for key in ("rpc", "record", "output", "after", "timeout")}
    sent = veilfit.submit(arguments.study, arguments.data or None, consent=ask, **options, **_rule_options(arguments))
    if sent.reply:
        show(f"The reply for round {sent.rounds} is in {arguments.output}. Anyone can send it with `veilfit relay`.")
    elif arguments.output:
        show(f"The study finished in {sent.rounds} rounds, and needs no further reply.")
    elif sent.transactions:
        rounds = f" all {sent.rounds} rounds" if sent.rounds > 1 else ""
        show(f"Submitted{rounds}: {shared.cost(sent.transactions)}")
    else:
        show("Already submitted; nothing more was sent.")
    for model, effect in sent.own_effects.items():
        show(f"This site's own effect in the model {model!r} is {effect:+.3g}. It has not left this machine.")


def run_decline(arguments: Namespace) -> None:
    study = files.load(veilfit.Study, arguments.study)
    # A decline discloses nothing, so a script needs no --yes. A person is asked, since it is final.
    confirm(f"Decline {study.terms.title!r} permanently?", arguments.yes or not has_terminal())
    veilfit.decline(study, home=shared.home(arguments), rpc=arguments.rpc, output=arguments.output)
    sent = [entry.kind for entry in veilfit.history(home=shared.home(arguments)) if entry.study == study.id]
    if "screen" in sent:
        show("Declined. With its file under `departures`, the researcher can open a study without this owner.")
    elif arguments.output:
        show(f"The decline is in {arguments.output}. Anyone can send it with `veilfit relay`.")
    else:
        show("Declined. The researcher can now open the study again without this owner.")


def run_leave(arguments: Namespace) -> None:
    study = files.load(veilfit.Study, arguments.study)
    say(f"Whoever has the totals of {study.terms.title!r}, and of a study without this site, can work out its means.")
    confirm("Allow that, permanently?", arguments.yes)
    veilfit.leave(study, arguments.output, home=shared.home(arguments), waive=arguments.waive)
    show(f"The leave is in {arguments.output}. The researcher lists that file under `departures`.")


def run_history(arguments: Namespace) -> None:
    entries = veilfit.history(home=shared.home(arguments))
    if arguments.json:
        hashes = {"column_hashes", "pair_hashes"}
        hidden: Any = {"message": True, "contribution": hashes, "other_cohorts": {"__all__": hashes}}
        show_json([entry.model_dump(mode="json", exclude=hidden) for entry in entries])
        return
    for entry in entries:
        what = _KINDS[entry.kind]
        if entry.kind not in ("release", "decline", "leave"):
            what += f", round {entry.round}"
        show(f"{entry.time}  {entry.title}: {what}")
        if entry.kind != "steps":
            show(f"    study {entry.study}, of {entry.researcher}")
        for sent in entry.contributions:
            dataset = f" of the data set {sent.dataset!r}" if sent.dataset else ""
            names = ", ".join(name for name in sent.names if name.isprintable())
            show(f"    {sent.rows:,} rows{dataset}, pooled among {len(sent.roster)} owners: {names}")
        if data := entry.contribution:
            for name, digest in data.sources.items():
                show(f"    from {name}" + (f", SHA-256 {digest}" if digest else ""))
            if entry.waivers:
                show(f"    waived: {', '.join(entry.waivers)}")
    if not entries:
        show("Nothing has left this site.")


def run_release(arguments: Namespace) -> None:
    options = {key: getattr(arguments, key) for key in ("rpc", "confirmations", "timeout")}
    released = veilfit.release(arguments.study, home=shared.home(arguments), **options)
    cost = shared.cost(released.transactions) if released.transactions else "it was already in"
    show(f"Released for {released.owners} owners: {cost}")
