"""The report's methods."""

import math
from importlib import metadata
from typing import TYPE_CHECKING

from veilfit.views.labels import labelled_condition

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
    if len({fit.cohort for fit in analysis.models.values()}) == 1:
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
    families = dict.fromkeys(fit.estimate.family for fit in fits)
    sentences = []
    if any(family.is_least_squares for family in families):
        sentences.append(LEAST_SQUARES_SENTENCE)
    if iterated := [family.title for family in families if not family.is_least_squares]:
        sentences.append(
            f"The {_joined(iterated)} models were fitted by maximum likelihood, "
            f"with Newton's method over {analysis.rounds} rounds and Wald intervals."
        )
    sentences += [family.methods_sentence for family in families if family.methods_sentence]
    if spec.site_effects:
        sentences.append("Each model has a fixed intercept for each site, which was removed at the site.")
    if spec.robust:
        sentences.append("Standard errors in the study's own models are heteroscedasticity-robust (HC1).")
    if any(fit.aliased for fit in fits):
        sentences.append("Terms that were linear combinations of earlier ones were left out.")
    sentences.append("Tests are two-sided and not adjusted for multiplicity.")
    return sentences


def _joined(words: list[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last
