"""The sentences that say what the safeguards will do for an owner, and what they did to a study."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from veilfit.errors import listing
from veilfit.views.labels import named

if TYPE_CHECKING:
    from veilfit.owner.review import Review
    from veilfit.results.fit import Fit
    from veilfit.results.safeguards import Safeguards
    from veilfit.results.survival_curves import SurvivalCurves

# A blurred count of zero seldom exceeds this.
NOISE_IN_A_COUNT = 5


def safeguard_lines(review: "Review") -> list[str]:
    """For the consent page. It must claim no more than holds."""
    spec, profiles = review.schedule.spec, review.data.profiles if review.scan.has_rows else []
    marked = [name for profile in profiles for name in profile.marked_columns if profile.groups.spec.may_be_jittered]
    if spec.exact:
        return ["NONE of the blurring: the totals are exact, and can give single rows away. This is for public data."]
    if marked:
        lines = [f"Your rows are jittered by secret weights, since some values of {listing(marked)} have long digits."]
    elif spec.is_plain:
        lines = ["The totals are exact. Your own rows pass the rules on small groups, unless you waive them."]
    else:
        lines = ["Your rows are jittered by secret weights, so that no row can be read from the totals' digits."]
    if spec.has_rounds:
        lines.append(
            "One or two rows of a group that is rare everywhere are left out, and sums over few events withheld."
        )
    if spec.has_rounds and len(review.schedule.cohorts) > 1:
        lines.append("Where models differ in their rows, heavier jitter hides the rows by which they differ.")
    lines.append(
        "There is no differential privacy. A group that shares one outcome shows it for each member. A level that only "
        "you hold shows your figures for it, and the spread between sites can be seen. A researcher who knows the "
        "rest of a small group, or most of a row, may learn more about it."
    )
    return lines


def safeguard_notes(safeguards: "Safeguards") -> list[str]:
    if safeguards.exact:
        notes = ["The totals are exact: no row was jittered or left out, and nothing was withheld."]
    else:
        notes = [
            f"For privacy, rows were jittered by secret weights (SD {safeguards.jitter:.2g}), which may have moved an "
            f"estimate by up to {safeguards.bound:.2g} standard errors. The errors include that. Counts other than n "
            "are approximate."
        ]
    if safeguards.cohort == "further":
        note = "The jitter is heavy, since the same data entered an earlier study with other rows or owners."
        if safeguards.bound_for_small_levels > safeguards.bound:
            note += f" For the smallest level the bound is {safeguards.bound_for_small_levels:.2g} standard errors."
        notes.append(note)
    if safeguards.left_out is not None:
        count = f"About {safeguards.left_out:,}" if safeguards.left_out > NOISE_IN_A_COUNT else "Few or no"
        notes.append(f"{count} rows were left out because too few others were like them; that count is blurred.")
    if safeguards.withheld:
        notes.append(f"Withheld for too few rows or events: {listing(safeguards.withheld, 20)}.")
    if safeguards.exclusions_are_approximate:
        notes.append("Counts of excluded rows are approximate, since the study has conditions or missing codes.")
    return notes


def further_cohort_notes(fits: Iterable["Fit | SurvivalCurves"]) -> list[str]:
    """For each model whose jitter is not the first model's."""
    first, *others = [(fit.name, fit.selection.safeguards) for fit in fits if fit.selection]
    notes = []
    for name, own in others:
        if own.cohort == "further" and (first[1].cohort, first[1].jitter) != (own.cohort, own.jitter):
            note = (
                f"{named(name)} is on a further cohort, whose jitter (SD {own.jitter:.2g}) hides the rows by which it "
                f"differs. Its bound is {own.bound:.2g} standard errors"
            )
            small_levels = f", and {own.bound_for_small_levels:.2g} for the smallest level"
            notes.append(f"{note}{small_levels if own.bound_for_small_levels > 1.05 * own.bound else ''}.")
    return notes


def shared_cohort_advice(noisy: Sequence["Fit"]) -> list[str]:
    if not noisy:
        return []
    return [
        f"Only a few rows set {listing(repr(fit.name) for fit in noisy)} apart from the first model, and hiding them "
        "costs heavy jitter. With `shared_cohort = true`, all models would use the rows that are complete for all of "
        "them, under light jitter."
    ]
