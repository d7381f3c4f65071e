"""The summary of an outsourced fit."""

from typing import TYPE_CHECKING

from veilfit.views.models import model_tables
from veilfit.views.numbers import number
from veilfit.views.summary import Summary
from veilfit.views.table import Table

if TYPE_CHECKING:
    from veilfit.outsource.steps import Outsourced


def outsourced_summary(result: "Outsourced") -> Summary:
    notes = [f"Outsourced by {result.method}, and checked against your own rows."]
    if result.is_approximate:
        effect = result.fit.estimate.family.ratio_name or "coefficient"
        notes.append(
            f"The fit is approximate: about {number(result.distance, 2)} standard errors from maximum likelihood. "
            f"Use it to rank rows, not to quote {effect.lower()}s or p-values."
        )
    notes += [f"{worker} was wrong or absent, and the others made up for it." for worker in result.wrong_workers]
    return Summary.of([Table(result.title, notes=notes), *model_tables(result.fit)])
