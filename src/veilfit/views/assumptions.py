"""Which model was fitted, and where its errors may mislead."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from veilfit.stats.inference.estimate import chi2_tail
from veilfit.stats.model.terms import SITE
from veilfit.stats.model.tokens import numeral
from veilfit.stats.survival.risk_sets import ZERO
from veilfit.views.labels import cluster_title, with_unit
from veilfit.views.numbers import number

if TYPE_CHECKING:
    from veilfit.results.fit import Fit

# From here the errors are a tenth too small. It must also be beyond chance.
_NOTABLE_DISPERSION, _BEYOND_CHANCE = 1.2, 0.01


def model_sentences(fit: "Fit") -> Iterator[str]:
    estimate, model = fit.estimate, fit.estimate.design.model
    if estimate.family.has_times:
        yield _baseline_sentence(fit)
    if model.weights:
        yield f"Rows are weighted by {fit.spec.column[model.weights].title}, with sandwich standard errors."
    if model.cluster and estimate.clusters:
        yield (
            f"Standard errors are clustered by {cluster_title(fit.spec, model.cluster)} "
            f"({estimate.clusters:,} clusters), with t on {estimate.clusters - 1:,} df."
        )
    if effect := estimate.random_effect:
        name = cluster_title(fit.spec, effect.name)
        yield f"With a random intercept for each {name} ({effect.clusters:,} clusters)."
        if effect.is_on_boundary:
            yield (
                f"The fit is on the boundary: the variance by {name} is estimated as zero, so the estimates are those "
                "of a model without it. That does not show that the clusters are alike."
            )


def cautions(fit: "Fit") -> Iterator[str]:
    estimate, model, family = fit.estimate, fit.estimate.design.model, fit.estimate.family
    if not (fit.is_of_one_site or fit.spec.site_effects or SITE in (model.random, model.cluster)):
        yield f"This model ignores sites, so its intervals may be too narrow if sites differ. {_site_remedy(fit)}"
    dispersion = fit.statistics.get("dispersion", 1)
    is_beyond_chance = chi2_tail(dispersion * fit.df_resid, max(fit.df_resid, 1)) < _BEYOND_CHANCE
    if not family.has_dispersion and dispersion > _NOTABLE_DISPERSION and is_beyond_chance:
        opening = f"The counts are overdispersed (dispersion {number(dispersion, 3)})"
        if estimate.is_robust:
            yield f"{opening}, which the sandwich errors allow for."
        else:
            yield f'{opening}, so these intervals are too narrow. Use family = "negbin" or "quasipoisson".'
    if estimate.design.has_two_levels and family.binary_ratio_name and not estimate.is_robust:
        remedy = 'family = "binomial"' if model.random else "robust = true"
        yield f"The outcome has two levels, so a {family.title} model's own errors are wrong for it. Use {remedy}."


def prediction_note(fit: "Fit", times: Sequence[float]) -> str | None:
    """What the predicted figures are, where that is not simply the mean."""
    estimate = fit.estimate
    if estimate.baseline and times:
        last = min(max(breaks, default=0) for breaks in estimate.baseline.breaks)
        sentences = ["These are chances of no event up to each time, from the pooled baseline."]
        if max(times) > last:
            sentences.append(
                f"After {_break_text(last)} the hazard is taken to stay as it is, even beyond all follow-up."
            )
        if estimate.is_robust:
            sentences.append("The intervals are model-based, and do not use the sandwich errors.")
        return " ".join(sentences)
    if estimate.family.has_times:
        further = "State times for survival." if estimate.baseline else "Each site keeps its own baseline."
        return (
            "These are relative hazards, not risks: each is against a row of the same stratum with every number at "
            f"zero and every category at its reference level. {further}"
        )
    if effect := estimate.random_effect:
        name = cluster_title(fit.spec, effect.name)
        return f"These are for a typical {name}, whose random intercept is zero, and leave out the spread between them."
    return None


def _baseline_sentence(fit: "Fit") -> str:
    model = fit.estimate.design.model
    if fit.spec.site_effects:
        strata = "".join(f" and {fit.spec.column[name].title}" for name in model.strata)
        return f"Cox model with a baseline hazard of its own for each site{strata}, and Efron's method for ties."
    parts = []
    for stratum in fit.baseline_rows():
        breaks = ", ".join(map(_break_text, stratum["breaks"])) or "none"
        parts.append(f"{breaks} for {' or '.join(stratum['levels'])}" if model.strata else breaks)
    time = with_unit(fit.spec.column[model.times[-1].column])
    return f"Cox model with a baseline hazard pooled over sites, constant between breaks of {time}: {'; '.join(parts)}."


def _break_text(time: float) -> str:
    """Events at time zero have a tiny interval of their own."""
    return numeral(time) if time > ZERO else "0"


def _site_remedy(fit: "Fit") -> str:
    model = fit.estimate.design.model
    if model.random:
        return f'Use site_effects = true with cluster = "{model.random}", in place of the random intercept.'
    if model.cluster:
        return "Use site_effects = true."
    random = "(1 | site) or " if fit.estimate.family.takes_random_intercept and not model.weights else ""
    return f'Use site_effects = true or, with many sites, {random}cluster = "site".'
