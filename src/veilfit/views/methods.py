"""The report's methods paragraph."""

from importlib import metadata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from veilfit.results.analysis import Analysis

LEAST_SQUARES_SENTENCE = "Linear models were fitted by least squares from the pooled sums, with t-based intervals."


def methods_paragraph(analysis: "Analysis") -> str:
    return " ".join([*_data_sentences(analysis), *analysis.notes, *_model_sentences(analysis)])


def _data_sentences(analysis: "Analysis") -> list[str]:
    terms = analysis.study.terms
    sites = f"{analysis.owners} sites"
    if analysis.owners < len(terms.owners):
        sites += f" of the {len(terms.owners)} invited"
    return [
        f"Data from {sites} were analysed with veilfit {metadata.version('veilfit')}.",
        f"No row left its site: each sent padded sums under a {8 * len(terms.modulus)}-bit Paillier key, "
        "and only their total over sites was decrypted.",
        f"The analysis used {analysis.pooled.rows:,} rows that were complete on every variable, "
        f"and excluded {analysis.excluded:,} that were not.",
    ]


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
