"""The rules on whom an owner sends to, and on what its own sums could give away."""

from collections.abc import Iterator, Sequence

from veilfit.errors import listing
from veilfit.owner.policy import Finding, Policy
from veilfit.owner.scan import Scan, Tally
from veilfit.protocol.identity import Card
from veilfit.protocol.study import Study
from veilfit.stats.cells import Cell, Group, declared_values
from veilfit.stats.model.design import Monomial
from veilfit.stats.model.spec import Spec


def protectors(study: Study, me: Card | None, pinned: Sequence[Card]) -> list[Card]:
    """The pinned parties whose pads hide this owner's sums from the researcher."""
    others = study.terms.guardians or study.terms.owners
    excluded = {study.terms.researcher.address, me and me.address}
    trusted = {card.address for card in pinned}
    return [card for card in others if card.address in trusted - excluded]


def pin_findings(study: Study, me: Card, pinned: Sequence[Card], policy: Policy) -> Iterator[Finding]:
    terms, known = study.terms, {me.address, *(card.address for card in pinned)}
    advice = "Get the cards from the parties themselves, and pin them with `veilfit trust`."
    if terms.researcher.address not in known:
        yield Finding("pins", f"The researcher, {terms.researcher.label}, is not pinned. {advice}")
    count = len(protectors(study, me, pinned))
    strangers = listing(card.name for card in terms.guardians or terms.owners if card.address not in known)
    remedy = f"Not pinned: {strangers}. {advice}" if strangers else "Ask for a study with more parties."
    if terms.spec.has_rounds and strangers:
        yield Finding("pins", f"In a study of several rounds every owner must be pinned. {remedy}")
    elif terms.guardians and not count:
        yield Finding("pins", f"No guardian but you and the researcher is pinned. {remedy}")
    elif not terms.guardians and count < policy.pinned_owners:
        needed = f"{policy.pinned_owners} owners besides you and the researcher must be pinned, and {count} are."
        yield Finding("pins", f"{needed} {remedy}")


def rare_cells(tally: Tally, policy: Policy) -> dict[Cell, int]:
    return {cell: count for cell, count in tally.cells.items() if count < policy.min_cell}


def screened_groups(spec: Spec, tally: Tally, policy: Policy) -> set[Group]:
    """The groups with a rare cell here, on which the screen's pooled counts will decide."""
    counted = declared_values(spec).keys() if spec.screen else set()
    return {cell.columns for cell in rare_cells(tally, policy) if counted >= set(cell.columns)}


def rests_on(monomial: Monomial, groups: set[Group]) -> bool:
    columns = {atom.column for atom, _ in monomial}
    return any(columns >= set(group) for group in groups)


def rare_findings(spec: Spec, cells: dict[Cell, int], where: str) -> Iterator[Finding]:
    for group in dict.fromkeys(cell.columns for cell in cells):
        counts = listing(f"{cell.label(spec)} ({count})" for cell, count in cells.items() if cell.columns == group)
        is_declared = declared_values(spec).keys() >= set(group)
        ask = "merge levels" if spec.screen and is_declared else "merge levels, or declare them and set screen = true"
        message = f"Too few rows {where} have {counts}, and sums over them could expose them. The researcher can {ask}."
        yield Finding("rare", message, group)


def site_findings(scan: Scan, tally: Tally, policy: Policy) -> Iterator[Finding]:
    moments, spec, rows = scan.moments, scan.moments.spec, tally.rows
    if rows < policy.min_rows:
        yield Finding("min-rows", f"This site has {rows} complete rows, and the least is {policy.min_rows}.")
    # All the columns of the Gram matrix but one outcome.
    terms = len(moments.basis) - 1
    if terms * policy.rows_per_term > rows:
        needed = terms * policy.rows_per_term
        yield Finding("terms", f"The study's {terms} terms need {needed} rows, and this site has {rows}.")
    for column, lowest, highest in zip(spec.columns, tally.lowest, tally.highest, strict=True):
        if lowest == highest:
            same = Cell((column.name,), (float(lowest),)).label(spec)
            message = f"Every row has {same}, which could single out this site's sums. Is it a code for missing?"
            yield Finding("constant", message, (column.name,))

    screened = screened_groups(spec, tally, policy)
    rare = {cell: count for cell, count in rare_cells(tally, policy).items() if cell.columns not in screened}
    yield from rare_findings(spec, rare, "here")
    # A level's only row has leverage 1 here, but not in the pooled sums that the screen vouches for.
    among = [i for i, monomial in enumerate(moments.basis) if not rests_on(monomial, screened)]
    if high := [(value, place) for value, place in scan.leverages(tally, among) if value > policy.max_leverage]:
        places = listing((f"{place} ({value:.4f})" for value, place in high), 5)
        yield Finding("leverage", f"Leverage is above {policy.max_leverage} in {places}. Sums could expose such a row.")
