"""What a reader must know of a model beside its numbers."""

import re
from typing import TYPE_CHECKING

from veilfit.views.assumptions import cautions, model_sentences
from veilfit.views.labels import subset_sentences

if TYPE_CHECKING:
    from veilfit.results.fit import Fit


def remarks(fit: "Fit") -> list[str]:
    lines = subset_sentences(fit.spec, fit.selection.subset if fit.selection else ())
    if fit.converged:
        lines += [*model_sentences(fit), *cautions(fit)]
    family, outcome = fit.estimate.family, fit.estimate.design.model.outcome
    declared = [model.distribution for model in fit.spec.models if model.outcome == outcome]
    other_titles = [other.title for other in declared if other.is_fitted and not other.is_least_squares]
    if family.is_least_squares and other_titles:
        lines.append(
            f"This is a {family.title} model of {outcome.label}, unlike the study's {other_titles[0]} model: "
            "its coefficients are differences in the mean."
        )
    for offset in () if fit.failure else fit.estimate.design.model.bare_offsets:
        if not re.search(r"log|(?<![a-z])ln", offset.column.lower()):
            lines.append(f"{offset.label} enters as it is. If it is an exposure, write offset(log({offset.label})).")
    if fit.aliased:
        lines.append(f"Aliased with earlier terms, and so left out: {', '.join(fit.aliased)}")
    if fit.estimate.withheld:
        lines.append(f"Withheld, since too few rows or events stand behind them: {', '.join(fit.estimate.withheld)}")
    if references := ", ".join(fit.estimate.references):
        lines.append(f"The reference level has no rows, so the next level takes its place: {references}")
    return lines
