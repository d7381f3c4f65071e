"""A finished study: its fits, its tables and its provenance."""

import csv
import dataclasses
import io
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from veilfit import files
from veilfit.errors import FitError, StudyError, suggestion
from veilfit.protocol.formats import VERSION
from veilfit.protocol.provenance import Posted, Transaction
from veilfit.protocol.study import RELEASE_ROUND, Study
from veilfit.results import tables
from veilfit.results.fit import Fit, Summary, frame, json_ready
from veilfit.results.grid import Grid
from veilfit.results.saved import save_fits
from veilfit.stats.course import Course
from veilfit.stats.inference import collinearity, comparison, describe
from veilfit.stats.inference.estimate import Estimate
from veilfit.stats.inference.linear import fit_linear
from veilfit.stats.model.design import design_of
from veilfit.stats.model.formula import parse_formula
from veilfit.stats.statistics.moments import EXCLUDED
from veilfit.text import markdown_text, spreadsheet_text

if TYPE_CHECKING:
    import pandas as pd


class Analysis:
    def __init__(self, study: Study, course: Course, opening: Sequence[Transaction], posted: Sequence[Posted]) -> None:
        self.study, self.opening, self.posted = study, opening, posted
        self.pooled, self.rounds, self.owners = course.pooled, course.round, course.owners
        self.models = {name: self._wrapped(estimate) for name, estimate in course.estimates().items()}
        self.ridges: dict[str, collinearity.Ridge] = {}
        self.warnings: list[str] = []
        """From a rehearsal: what each site's default policy would have refused."""

    def __getitem__(self, name: str) -> Fit:
        if name not in self.models:
            raise FitError(
                f"There is no model {name!r}.{suggestion(name, self.models)} They are {', '.join(self.models)}."
            )
        return self.models[name]

    def fit(self, formula: str, name: str | None = None) -> Fit:
        """Any linear model on the study's terms, from the same totals. Its errors are the classical ones."""
        spec = self.study.terms.spec
        model = parse_formula(formula)
        for declared in self.models.values():
            if declared.formula == model.formula and not name:
                return declared
        families = {each.family for each in spec.models if each.outcome == model.outcome}
        if families and "gaussian" not in families:
            raise FitError(
                f"{model.outcome.label} is the outcome of a {families.pop()} model, and another such model needs "
                "rounds "
                "of its own. Open a study that lists it under [models]."
            )
        model = model.model_copy(update={"name": name or model.formula[:200]})
        try:
            spec.check_model(model)
        except ValueError as error:
            raise StudyError(f"Cannot fit {error}") from None
        return self._wrapped(fit_linear(self.pooled, design_of(spec, model)))

    def compare(self, *models: Fit | str) -> "pd.DataFrame":
        """Of these fits, names or formulas; by default, of all the study's models."""
        rows = self._comparisons([*map(self._resolved, models)] or [*self.models.values()])
        return frame(rows, columns=list(comparison.Comparison.__annotations__)).set_index("model")

    def ridge(self, model: Fit | str | None = None, penalty: float | None = None) -> collinearity.Ridge:
        fit = next(iter(self.models.values())) if model is None else self._resolved(model)
        if not fit.estimate.family.is_least_squares:
            raise FitError(f"Ridge is for linear models, and {fit.name!r} is {fit.family}. Choose another.")
        return collinearity.ridge(self.pooled, fit.estimate.design, penalty)

    def table1(self) -> "pd.DataFrame":
        return frame(describe.describe(self.pooled))

    def correlations(self) -> "pd.DataFrame":
        names, matrix = describe.correlations(self.pooled)
        return frame(matrix, index=names, columns=names)

    def sums(self) -> dict[str, float]:
        """The decrypted totals, by name."""
        return {name: float(value) for name, value in self.pooled.moments.labelled(self.pooled.sums).items()}

    @property
    def excluded(self) -> int:
        return int(self.pooled.sums[EXCLUDED])

    @property
    def missing(self) -> dict[str, int]:
        return tables.missing_counts(self.pooled)

    @property
    def gas(self) -> dict[str, Any]:
        """From receipts. An owner's figure covers all its rounds, and is None if a receipt was not to be had."""
        spent: dict[tuple[bool, str], list[int | None]] = {}
        for each in self.posted:
            spent.setdefault((each.submission.round == RELEASE_ROUND, each.submission.signer), []).append(each.gas)
        totals = {key: None if None in each else sum(filter(None, each)) for key, each in spent.items()}
        found: dict[str, Any] = {"open": sum(each.gas for each in self.opening)}
        for (is_release, _), total in totals.items():
            found.setdefault("release" if is_release else "submit", []).append(total)
        return found

    def to_dict(self) -> dict[str, Any]:
        terms = self.study.terms
        names, matrix = describe.correlations(self.pooled)
        found = {
            "format": "veilfit-results",
            "version": VERSION,
            "title": terms.title,
            "owners": self.owners,
            "rounds": self.rounds,
            "site_effects": terms.spec.site_effects,
            "models": {name: fit.to_dict() for name, fit in self.models.items()},
            "comparison": self._comparisons([*self.models.values()]),
            "ridge": {name: dataclasses.asdict(ridge) for name, ridge in self.ridges.items()},
            "table1": {
                "n": self.pooled.rows,
                "excluded": self.excluded,
                "missing": self.missing,
                "by": terms.spec.table_by,
                "variables": describe.describe(self.pooled),
                "correlations": {"variables": names, "matrix": matrix.tolist()},
            },
            "gas": self.gas,
            "provenance": {
                "chain_id": terms.chain_id,
                "contract": terms.contract,
                "study": self.study.id,
                "researcher": {"name": terms.researcher.name, "address": terms.researcher.address},
                "open": [each.hash for each in self.opening],
                "submissions": [
                    {
                        "round": each.submission.round,
                        "signer": each.submission.signer,
                        "transaction": each.transaction,
                    }
                    for each in self.posted
                ],
            },
        }
        return dict(json_ready(found))

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"

    def to_csv(self) -> str:
        """One row for each coefficient, at full precision."""
        rows = [{"model": name} | row for name, fit in self.models.items() for row in json_ready(fit.rows())]
        text = io.StringIO()
        writer = csv.DictWriter(text, max(rows, key=len), lineterminator="\n")
        writer.writeheader()
        writer.writerows(row | {key: spreadsheet_text(row[key]) for key in ("model", "term")} for row in rows)
        return text.getvalue()

    def to_markdown(self) -> str:
        grids = [*self.descriptive_grids(), *self.grids(diagnostics=True)]
        return "\n\n".join([f"# {markdown_text(self.study.terms.title)}", *(grid.markdown() for grid in grids)]) + "\n"

    def to_html(self) -> str:
        from veilfit.results.report import report_page

        return report_page(self)

    def report(self, path: files.PathLike) -> None:
        files.write_new(path, self.to_html())

    def save(self, path: files.PathLike) -> None:
        """Keeps the fits for `load_fits` and `veilfit predict`."""
        save_fits(self.models, path)

    def summary(self, *, table1: bool = False, diagnostics: bool = False) -> Summary:
        rounds = f", {self.rounds} rounds" if self.rounds > 1 else ""
        facts = f"{self.owners} owners, {self.pooled.rows:,} rows used, {self.excluded:,} excluded{rounds}"
        grids = [Grid(self.study.terms.title, [], [], [facts]), *(self.descriptive_grids() if table1 else [])]
        return Summary.of(grids + self.grids(diagnostics))

    def descriptive_grids(self) -> list[Grid]:
        has_pairs = len(self.pooled.moments.variables) > 1
        return [
            tables.table1_grid(self.pooled),
            *([tables.correlation_grid(self.pooled)] if has_pairs else []),
        ]

    def grids(self, diagnostics: bool = False) -> list[Grid]:
        return [
            grid for fit in self.models.values() for grid in fit.grids(diagnostics=diagnostics)
        ] + self.closing_grids()

    def closing_grids(self) -> list[Grid]:
        comparisons = self._comparisons([*self.models.values()])
        grids = [tables.comparison_grid(comparisons)] if len(comparisons) > 1 else []
        return grids + [tables.ridge_grid(ridge) for ridge in self.ridges.values()]

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _resolved(self, model: Fit | str) -> Fit:
        return model if isinstance(model, Fit) else self.fit(model) if "~" in model else self[model]

    def _comparisons(self, fits: Sequence[Fit]) -> list[comparison.Comparison]:
        return comparison.compare(self.pooled, [fit.estimate for fit in fits])

    def _wrapped(self, estimate: Estimate) -> Fit:
        pooled, design = self.pooled, estimate.design
        centred = (*design.columns, design.response) if pooled.absorbed else ()
        means = tuple(float(pooled.total(column) / pooled.rows) for column in centred)
        return Fit(self.study.terms.spec, estimate, collinearity.variance_inflation(pooled, design), means)
