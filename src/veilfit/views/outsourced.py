"""The summary of an outsourced fit."""

from typing import TYPE_CHECKING

from veilfit.views.numbers import number
from veilfit.views.summary import Summary
from veilfit.views.table import Table

if TYPE_CHECKING:
    from veilfit.outsource.approximate import ApproximateFit
    from veilfit.outsource.steps import Outsourced


def outsourced_summary(result: "Outsourced") -> Summary:
    notes = [f"Outsourced by {result.method}, and checked against your own rows."]
    if result.is_approximate:
        notes.append(f"The fit is approximate: about {number(result.distance, 2)} standard errors from the exact one.")
    notes += [f"{worker} was wrong or absent, and the others made up for it." for worker in result.wrong_workers]
    return Summary.of([Table(result.title, notes=notes), *result.fit.summary().tables])


def approximate_table(fit: "ApproximateFit") -> Table:
    statistics = fit.statistics
    notes = [
        f"n = {fit.nobs:,}, with {statistics['events']:,.0f} events",
        f"Brier score {number(statistics['brier'])}, AUC {number(statistics['auc'])}",
        "These coefficients are biased: use them only to rank rows. To estimate or test an effect, fit locally.",
    ]
    if fit.aliased:
        notes.append(f"Aliased with earlier terms, and so left out: {', '.join(fit.aliased)}")
    title = fit.formula if fit.name == fit.formula else f"{fit.name}: {fit.formula}"
    rows = [[row["term"], number(row["estimate"])] for row in fit.rows()]
    return Table(title, ["Term", "Approximate coefficient"], rows, notes)
