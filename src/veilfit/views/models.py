"""The tables of one fitted model."""

from typing import TYPE_CHECKING

from veilfit.errors import listing
from veilfit.views.contents import quoted_tables
from veilfit.views.footer import footer_lines
from veilfit.views.numbers import number, p_value
from veilfit.views.remarks import remarks
from veilfit.views.summary import Summary
from veilfit.views.table import Table

if TYPE_CHECKING:
    from veilfit.results.fit import Fit
    from veilfit.stats.inference.estimate import Estimate

_FAILURES_BY_STATUS = {
    "separated": "No fit: the data are separated, so the estimates of {terms} are not finite. "
    "Merge levels or drop the terms.",
    "not converged": "No fit: the estimates of {terms} had not converged when the rounds ran out. "
    "The data may be close to separated; merge levels or drop the terms.",
    "withheld": "No fit: the sums were withheld, since over all sites too few rows have an event, or none, for them to "
    "be safe. Add sites, or choose a commoner outcome.",
}
_FAILURES_WITH_TIMES = {
    "separated": "No fit: the hazard ratio of {terms} is zero or infinite, as when a group has no events, or has all "
    "of them before any other's. Merge levels, drop the terms, or move a category into strata().",
    "not converged": "No fit: the estimates of {terms} had not converged when the rounds ran out. A hazard ratio may "
    "be zero or infinite, as when a group has no events; merge levels or drop the terms.",
    "withheld": "No fit: the sums were withheld, since over all sites too few rows have an event, or are censored, for "
    "them to be safe. Add sites, or choose a commoner event.",
}


def failure_text(estimate: "Estimate") -> str | None:
    if estimate.status not in _FAILURES_BY_STATUS:
        return None
    if estimate.status != "withheld" and (offsets := estimate.design.model.bare_offsets):
        return f"No fit. The likely cause is an offset that lacks its log: write offset(log({offsets[0].label}))."
    failures = _FAILURES_WITH_TIMES if estimate.family.has_times else _FAILURES_BY_STATUS
    return failures[estimate.status].format(terms=listing(estimate.unsettled, 30) or "its terms")


def model_summary(fit: "Fit", alpha: float) -> Summary:
    return Summary.of([*model_tables(fit, alpha), *quoted_tables(fit, alpha)])


def model_tables(fit: "Fit", alpha: float = 0.05, diagnostics: bool = False, min_cell: int = 1) -> list[Table]:
    """The coefficients as they were fitted."""
    title = fit.formula if fit.name == fit.formula else f"{fit.name}: {fit.formula}"
    if fit.failure:
        return [Table(title, notes=[fit.failure, *remarks(fit)])]
    header, rows = _coefficient_cells(fit, alpha, diagnostics)
    coefficients = Table(title, header, rows, [*footer_lines(fit, min_cell), *remarks(fit)])
    joint_tests = _joint_test_table(fit)
    return [coefficients, joint_tests] if joint_tests.rows else [coefficients]


def _coefficient_cells(fit: "Fit", alpha: float, diagnostics: bool) -> tuple[list[str], list[list[str]]]:
    estimate = fit.estimate
    error_name = "Clustered SE" if estimate.clusters else "Robust SE" if estimate.is_robust else "Std. error"
    header = ["Term", "Estimate", error_name, "t" if estimate.uses_t else "z", "p"]
    if estimate.ratio_name:
        header.append(estimate.ratio_name)
    header += [f"{100 * tail:.4g}%" for tail in (alpha / 2, 1 - alpha / 2)]
    if diagnostics:
        header.append("VIF")

    rows = []
    for row in fit.rows(alpha):
        cells = [row["term"], number(row["estimate"]), number(row["std_error"])]
        cells += [number(row["statistic"], 4), p_value(row["p_value"])]
        if estimate.ratio_name:
            cells += [number(row[key], 5) for key in ("ratio", "ratio_low", "ratio_high")]
        else:
            cells += [number(row["conf_low"]), number(row["conf_high"])]
        if diagnostics:
            cells.append(number(fit.inflation.get(row["term"]), 3))
        rows.append(cells)
    return header, rows


def _joint_test_table(fit: "Fit") -> Table:
    rows = [
        [test["term"], str(test["df"]), number(test["statistic"], 4), p_value(test["p_value"])]
        for test in fit.estimate.joint_tests()
        if test["df"] > 1
    ]
    return Table(header=["Joint test", "df", "F" if fit.estimate.uses_t else "χ²", "p"], rows=rows)
