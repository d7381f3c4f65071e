"""The report's methods."""

import math
from collections.abc import Iterator
from importlib import metadata
from typing import TYPE_CHECKING

from veilfit.stats.likelihoods.mixed import POINTS
from veilfit.views.labels import cluster_title, labelled_condition

if TYPE_CHECKING:
    from veilfit.results.analysis import Analysis

LEAST_SQUARES_SENTENCE = "Linear models were fitted by least squares from the pooled sums, with t-based intervals."


def methods_paragraphs(analysis: "Analysis") -> list[str]:
    models = [*_model_sentences(analysis), *_estimate_sentences(analysis)]
    return [" ".join(sentences) for sentences in (_data_sentences(analysis), models, _safeguard_sentences(analysis))]


def _data_sentences(analysis: "Analysis") -> list[str]:
    terms = analysis.study.terms
    sites = f"{analysis.owners} sites"
    if analysis.owners < len(terms.owners):
        sites += f" of the {len(terms.owners)} invited"
    return [
        f"Data from {sites} were analysed with veilfit {metadata.version('veilfit')}.",
        f"No row left its site: each sent padded sums under a {8 * len(terms.modulus)}-bit Paillier key, "
        "and only their total over sites was decrypted.",
        *_row_sentences(analysis),
    ]


def _row_sentences(analysis: "Analysis") -> list[str]:
    sentences = []
    if conditions := [labelled_condition(analysis.study.terms.spec, step.condition) for step in analysis.eligibility]:
        sentences.append(f"A row was eligible if {_joined(conditions)}.")
    if len({result.cohort for result in analysis.fits_and_curves}) == 1:
        sentences.append(f"The analysis used the {analysis.pooled.rows:,} rows that were complete on every variable.")
    elif analysis.study.terms.spec.shared_cohort:
        sentences.append("Each model used the rows of its subset that were complete on the variables of all models.")
    else:
        sentences.append("Each model used the rows that were complete on its own variables.")
    return [*sentences, "No value was imputed."]


def _estimate_sentences(analysis: "Analysis") -> list[str]:
    fits = analysis.models.values()
    has_quartiles = any(not math.isnan(row["median"]) for row in analysis.cohort.descriptions)
    counts = "pooled counts" if analysis.study.terms.spec.exact else "pooled counts to which each site added noise"
    sentences = {
        "Crude estimates are from each variable alone, on the adjusted model's rows.": any(fit.crude for fit in fits),
        "Effects in subgroups are from one model, with a Wald test of the interaction.": any(
            fit.interactions() for fit in fits
        ),
        "Splines are restricted cubic ones at knots fixed in advance, with a Wald test of non-linearity.": any(
            fit.splines() for fit in fits
        ),
        f"Medians and quartiles were estimated from {counts}.": has_quartiles,
        f"The pooled AUC compares rows across sites too; it and the calibration are from {counts}.": any(
            "pooled_auc" in fit.statistics for fit in fits
        ),
    }
    return [sentence for sentence, applies in sentences.items() if applies]


def _safeguard_sentences(analysis: "Analysis") -> list[str]:
    sentences = list(analysis.notes)
    if analysis.min_cell > 1:
        sentences.append(f"Counts from 1 to {analysis.min_cell - 1} are not shown.")
    return [*sentences, "These safeguards are not differential privacy."]


def _model_sentences(analysis: "Analysis") -> list[str]:
    spec, fits = analysis.study.terms.spec, analysis.models.values()
    models = [fit.estimate.design.model for fit in fits]
    plain = dict.fromkeys(model.distribution for model in models if not model.random and not model.times)
    sentences = []
    if any(family.is_least_squares for family in plain):
        sentences.append(LEAST_SQUARES_SENTENCE)
    if iterated := [family.title for family in plain if not family.is_least_squares]:
        sentences.append(
            f"The {_joined(iterated)} models were fitted by maximum likelihood, "
            f"with Newton's method over {analysis.rounds} rounds and Wald intervals."
        )
    sentences += [family.methods_sentence for family in plain if family.methods_sentence]
    if scaled := [family.title for family in plain if family.has_dispersion and not family.is_least_squares]:
        sentences.append(f"The dispersion of the {_joined(scaled)} models was estimated from Pearson residuals.")
    sentences += [*_survival_sentences(analysis), *_clustering_sentences(analysis)]
    if spec.site_effects and plain:
        subject = "Each model other than a Cox model" if any(model.times for model in models) else "Each model"
        sentences.append(f"{subject} has a fixed intercept for each site, which was removed at the site.")
    if spec.robust and (unclustered := [model for model in models if not model.random and not model.cluster]):
        which = "the study's own models" if unclustered == models else "the models without clusters"
        kinds = dict.fromkeys("HC0 for Cox models" if model.times else "HC1" for model in unclustered)
        sentences.append(f"Standard errors in {which} are heteroscedasticity-robust ({'; '.join(kinds)}).")
    if any(fit.aliased for fit in fits):
        sentences.append("Terms that were linear combinations of earlier ones were left out.")
    sentences.append("Tests are two-sided and not adjusted for multiplicity.")
    return sentences


def _survival_sentences(analysis: "Analysis") -> Iterator[str]:
    if any(fit.estimate.family.has_times for fit in analysis.models.values()):
        if analysis.study.terms.spec.site_effects:
            yield "Cox models were stratified by site, and fitted by partial likelihood with Efron's method for ties."
        else:
            yield (
                "Cox models had a baseline hazard that was pooled over sites and constant within intervals (a "
                "piecewise exponential model), and were fitted by maximum likelihood."
            )
        yield (
            "Proportional hazards were checked by score tests of a trend over time, and Harrell's concordance "
            "compares pairs within a site."
        )
    if analysis.curves:
        yield (
            "Survival was estimated by the actuarial method from pooled counts in intervals, with Greenwood's variance "
            "and log-log confidence intervals. Medians were interpolated between the intervals' ends."
        )
    if any(curves.log_rank for curves in analysis.curves.values()):
        yield "Groups were compared by a log-rank test in Peto's form, with expected events from the pooled hazard."


def _clustering_sentences(analysis: "Analysis") -> Iterator[str]:
    for fit in analysis.models.values():
        model = fit.estimate.design.model
        if model.random:
            method = f"maximum likelihood with {POINTS}-point adaptive quadrature"
            if model.distribution.is_least_squares:
                method = "REML, with Satterthwaite's degrees of freedom"
            yield (
                f"The {model.distribution.title} model {fit.name!r} had a normal random intercept for each "
                f"{cluster_title(fit.spec, model.random)}, and was fitted by {method}."
            )
        if model.weights:
            yield f"Model {fit.name!r} was weighted by {fit.spec.column[model.weights].title}, with sandwich errors."
        if model.cluster:
            yield (
                f"Model {fit.name!r} had sandwich standard errors clustered by {cluster_title(fit.spec, model.cluster)}"
                ", with t on one degree of freedom fewer than the clusters."
            )
    if any(fit.estimate.heterogeneity for fit in analysis.models.values()):
        yield (
            "Differences in an effect between sites were assessed by Cochran's Q, I² and DerSimonian and Laird's τ², "
            "from each site's one-step estimate."
        )


def _joined(words: list[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last
