"""The rules on whom an owner sends to, and on what its own sums could give away."""

from collections.abc import Iterator

from flint import fmpq_mat

from veilfit.errors import listing
from veilfit.safeguards import leverage
from veilfit.safeguards.category_counts import Cell, Group, declared_values
from veilfit.safeguards.policy import Finding, Policy
from veilfit.safeguards.profile import Profile
from veilfit.stats.model.design import Monomial
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.spec import Spec


def rare_cells(profile: Profile, policy: Policy) -> dict[Cell, int]:
    return {cell: count for cell, count in profile.counts.items() if count < policy.min_cell}


def screened_groups(spec: Spec, profile: Profile, policy: Policy) -> set[Group]:
    """The groups with a rare cell here, on which the screen's pooled counts will decide."""
    counted = declared_values(spec).keys() if spec.screen else set()
    return {cell.columns for cell in rare_cells(profile, policy) if counted >= set(cell.columns)}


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


def site_findings(monomials: StudyMonomials, gram: fmpq_mat, profile: Profile, policy: Policy) -> Iterator[Finding]:
    spec, rows = monomials.spec, profile.rows
    if rows < policy.min_rows:
        yield Finding("min-rows", f"This site has {rows} complete rows, and the least is {policy.min_rows}.")
    # All the columns of the Gram matrix but one outcome.
    terms = len(monomials.basis) - 1
    if terms * policy.rows_per_term > rows:
        needed = terms * policy.rows_per_term
        yield Finding("terms", f"The study's {terms} terms need {needed} rows, and this site has {rows}.")
    for column, lowest, highest in zip(spec.columns, profile.lowest, profile.highest, strict=True):
        if lowest == highest:
            same = Cell((column.name,), (float(lowest),)).label(spec)
            message = f"Every row has {same}, which could single out this site's sums. Is it a code for missing?"
            yield Finding("constant", message, (column.name,))

    screened = screened_groups(spec, profile, policy)
    rare = {cell: count for cell, count in rare_cells(profile, policy).items() if cell.columns not in screened}
    yield from rare_findings(spec, rare, "here")
    # A level's only row has leverage 1 here, but not in the pooled sums that the screen vouches for.
    among = [i for i, monomial in enumerate(monomials.basis) if not rests_on(monomial, screened)]
    leverages = leverage.exact_leverages(monomials.basis, gram, profile.suspects.values, among)
    if high := [(value, profile.suspects.place(i)) for i, value in enumerate(leverages) if value > policy.max_leverage]:
        places = listing((f"{place} ({value:.4f})" for value, place in high), 5)
        yield Finding("leverage", f"Leverage is above {policy.max_leverage} in {places}. Sums could expose such a row.")
