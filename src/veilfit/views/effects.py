"""A model's estimates as a journal prints them. Each table and its forest plot come from the same lines."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from veilfit.stats.model.terms import Term, term_label
from veilfit.stats.model.tokens import numeral
from veilfit.views.chart import Chart
from veilfit.views.footer import size_line
from veilfit.views.forest import Line, forest_chart, quoted
from veilfit.views.labels import factor_title, per_step, with_unit
from veilfit.views.numbers import journal_p, number, p_equals
from veilfit.views.remarks import remarks
from veilfit.views.table import INDENT, Table

if TYPE_CHECKING:
    from veilfit.results.fit import Fit

Row = Mapping[str, Any]


def subject(fit: "Fit") -> str:
    """Starts the title of each of a model's tables and figures."""
    outcome = fit.estimate.design.model.outcome
    title = with_unit(fit.spec.column[outcome.column]) if outcome.is_plain else factor_title(fit.spec, outcome)
    return f"{title}, model {fit.name!r}"


def effects_table(fit: "Fit", alpha: float = 0.05, min_cell: int = 1) -> Table:
    title = f"{subject(fit)}: {fit.estimate.family.title} regression"
    if fit.failure:
        return Table(title, notes=[fit.failure, *remarks(fit)])
    heading = _heading(fit, alpha)
    header = ["Variable", heading, "p"]
    if fit.crude:
        header[1:2] = [f"Crude {heading[0].lower()}{heading[1:]}", "p", f"Adjusted {heading[0].lower()}{heading[1:]}"]
    rows = []
    for line in _effect_lines(fit, alpha):
        crude = {key.removeprefix("crude_"): value for key, value in line.row.items() if key.startswith("crude_")}
        rows.append([line.label, *(_cells(crude) if fit.crude else ()), *_cells(line.row)])
    notes = [f"{size_line(fit, min_cell)}.", *remarks(fit)]
    if any(len(term) > 1 for term in fit.estimate.design.model.terms):
        notes.append("A variable that is in an interaction has its effect at the other's reference level, or at zero.")
    notes += [
        f"The crude model of {name} has no fit: {alone.estimate.status}."
        for name, alone in fit.crude.items()
        if not alone.converged
    ]
    return Table(title, header, rows, notes)


def effects_forest(fit: "Fit", alpha: float) -> Iterator[Chart]:
    yield from forest_chart(list(_effect_lines(fit, alpha)), fit.estimate.ratio_name, subject(fit), alpha)


def subgroup_parts(fit: "Fit", alpha: float) -> Iterator[Table | Chart]:
    interactions = fit.interactions(alpha)
    lines = [line for interaction in interactions for line in _subgroup_lines(fit, interaction)]
    if not lines:
        return
    rows = [[line.label, *_cells(line.row), journal_p(line.row.get("interaction_p", math.nan))] for line in lines]
    notes = [note for interaction in interactions for note in _subgroup_notes(fit, interaction)]
    title = f"{subject(fit)}: effects within subgroups"
    yield Table(title, ["Effect and subgroup", _heading(fit, alpha), "p", "p for interaction"], rows, notes)
    yield from forest_chart(lines, fit.estimate.ratio_name, title, alpha)


def contrast_tables(fit: "Fit", alpha: float) -> Iterator[Table]:
    rows = [[row["contrast"], *_cells(fit.contrast(row["weights"], alpha))] for row in fit.contrasts]
    if rows:
        yield Table(f"{subject(fit)}: contrasts", ["Contrast", _heading(fit, alpha), "p"], rows)


def spline_tables(fit: "Fit", alpha: float) -> Iterator[Table]:
    rows = [
        [
            with_unit(fit.spec.column[spline.column]),
            ", ".join(map(numeral, spline.knots)),
            name,
            str(test["df"]),
            number(test["statistic"], 3),
            journal_p(test["p_value"]),
        ]
        for spline in fit.splines(alpha)
        for name, test in (("Any association", spline.overall), ("Non-linearity", spline.nonlinearity))
    ]
    if rows:
        header = ["Variable", "Knots", "Test", "df", "F" if fit.estimate.uses_t else "χ²", "p"]
        yield Table(f"{subject(fit)}: tests of the splines", header, rows, text_columns=3)


def _heading(fit: "Fit", alpha: float) -> str:
    return f"{fit.estimate.ratio_name or 'Coefficient'} ({100 * (1 - alpha):.4g}% CI)"


def _cells(row: Row) -> list[str]:
    return [quoted(row), journal_p(row.get("p_value", math.nan))]


def _effect_lines(fit: "Fit", alpha: float) -> Iterator[Line]:
    by_term = {name: list(own) for name, own in itertools.groupby(fit.effect_rows(alpha), lambda row: row["variable"])}
    joint_tests, crude_tests = _joint_p_values(fit), dict[str, float]()
    for alone in fit.crude.values():
        crude_tests |= _joint_p_values(alone)
    for term in fit.estimate.design.model.terms if fit.converged else ():
        name, rows = term_label(term), by_term.get(term_label(term), [])
        title = _term_title(fit, term, rows[0]["step"] if rows else None)
        tests = {"p_value": joint_tests.get(name, math.nan), "crude_p_value": crude_tests.get(name, math.nan)}
        if not rows:
            yield Line(title, tests | {"status": "spline"})
        elif not any(rows[0]["levels"]):
            yield Line(title, rows[0])
        else:
            yield Line(title, tests)
            for row in rows:
                levels = zip((fit.spec.column[factor.column] for factor in term), row["levels"], strict=True)
                yield Line(INDENT + " × ".join(column.level_title(level) for column, level in levels if level), row)


def _joint_p_values(fit: "Fit") -> dict[str, float]:
    return {test["term"]: test["p_value"] for test in fit.estimate.joint_tests() if test["df"] > 1}


def _term_title(fit: "Fit", term: Term, step: float | None) -> str:
    title = " × ".join(factor_title(fit.spec, factor) for factor in term)
    numbers = [factor for factor in term if not fit.spec.column[factor.column].levels]
    if step and len(numbers) == 1 and numbers[0].is_plain:
        return title + per_step(fit.spec.column[numbers[0].column], step)
    return f"{title}, per {numeral(step)} of the product" if step and step != 1 else title


def _subgroup_lines(fit: "Fit", interaction: Row) -> Iterator[Line]:
    exposure, modifier = (fit.spec.column[interaction[key]] for key in ("exposure", "by"))
    factor = next(factor for factor in fit.estimate.design.model.factors[1:] if factor.column == exposure.name)
    title = exposure.title
    if interaction["effects"] and not exposure.levels:
        title = _term_title(fit, (factor,), interaction["step"])
    yield Line(f"{title}, by {modifier.title}", {"interaction_p": interaction["p_value"]})
    has_several = len(exposure.levels or ()) > 2
    for effect in interaction["effects"]:
        level = f"{exposure.level_title(effect['level'])}, in " if has_several else ""
        yield Line(INDENT + level + modifier.level_title(effect["subgroup"]), effect)


def _subgroup_notes(fit: "Fit", interaction: Row) -> Iterator[str]:
    exposure, modifier = (fit.spec.column[interaction[key]] for key in ("exposure", "by"))
    if interaction["reference"]:
        levels = dict.fromkeys(exposure.level_title(effect["level"]) for effect in interaction["effects"])
        yield f"{exposure.title}: {' or '.join(levels)} against {exposure.level_title(interaction['reference'])}."
    if not interaction["effects"]:
        yield f"{exposure.title} is a curve, so only its interaction is tested: {p_equals(interaction['p_value'])}."
    elif held := ", ".join(fit.spec.column[name].title for name in interaction["held"]):
        yield f"The effects by {modifier.title} are at the reference level, or at zero, of {held}."
    if any(math.isnan(effect["estimate"]) for effect in interaction["effects"]):
        yield f"Any rows of a level of {modifier.title} that has no estimate count toward the first level's effect."
