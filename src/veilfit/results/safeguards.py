"""What the safeguards did to a study, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from veilfit.stats.inference.safeguarded import BOUND_IN_SPREADS
from veilfit.stats.model.design import indicator, monomial_label
from veilfit.stats.model.spec import Spec
from veilfit.stats.sums.pooled import Pooled
from veilfit.stats.sums.ruling import hides_site_counts

if TYPE_CHECKING:
    from veilfit.results.fit import Fit

_BLURRED_CENTRES_BOUND = 0.1
_FEW_ROWS = 20
_NOTABLE_BOUND = 0.1


@dataclass(frozen=True)
class Safeguards:
    exact: bool
    cohort: str
    """`further` where its rows differ from the first model's or from an earlier study's, and otherwise `first`."""
    jitter: float
    """The standard deviation of the rows' weights. Rows of a small level in a further cohort have more."""
    bound: float
    """The most by which jitter is likely to have moved an estimate, in robust standard errors."""
    bound_for_small_levels: float
    left_out: int | None
    """Blurred. None where no row could have been left out."""
    withheld: list[str]
    exclusions_are_approximate: bool


def describe_safeguards(pooled: Pooled, study: Spec) -> Safeguards:
    spec, ruling = pooled.spec, pooled.ruling
    bound = BOUND_IN_SPREADS * ruling.spread
    if hides_site_counts(spec, pooled.owners) and any(model.distribution.is_least_squares for model in spec.models):
        bound = max(bound, _BLURRED_CENTRES_BOUND)
    withheld = [monomial_label(spec, monomial) for monomial in pooled.monomials.basis if monomial in ruling.withheld]
    for name, level in sorted(ruling.thin_levels):
        column = indicator(spec, name, level)
        if set(column) <= set(pooled.monomials.computed) - ruling.withheld and not pooled.total(column):
            withheld.append(f"{name}[{(spec.column[name].levels or ())[level]}]")
    return Safeguards(
        exact=not ruling.spread,
        cohort="further" if ruling.is_further else "first",
        jitter=ruling.spread,
        bound=bound,
        bound_for_small_levels=max(bound, BOUND_IN_SPREADS * ruling.widest_spread),
        left_out=pooled.left_out,
        withheld=withheld,
        exclusions_are_approximate=study.shapes_counts and not spec.exact,
    )


def needlessly_noisy(fits: Sequence["Fit"]) -> list["Fit"]:
    """The models that are under heavy jitter only because they differ from the first by a few rows."""
    if not fits:
        return []
    first, *others = fits
    if not first.selection or first.selection.safeguards.cohort == "further":
        return []
    return [
        fit
        for fit in others
        if fit.selection and set(fit.selection.subset) == set(first.selection.subset)
        if fit.selection.safeguards.cohort == "further" and fit.selection.safeguards.bound > _NOTABLE_BOUND
        if abs(fit.nobs - first.nobs) < max(_FEW_ROWS, 0.02 * first.nobs)
    ]
