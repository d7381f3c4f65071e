"""What the safeguards did to a study, as plain data."""

from dataclasses import dataclass

from veilfit.stats.inference.safeguarded import BOUND_IN_SPREADS
from veilfit.stats.model.design import indicator, monomial_label
from veilfit.stats.model.spec import Spec
from veilfit.stats.sums.pooled import Pooled
from veilfit.stats.sums.ruling import hides_site_counts

_BLURRED_CENTRES_BOUND = 0.1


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
