"""A finished study: its fits, its tables and its provenance."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from veilfit import files, v1
from veilfit.errors import FitError, StudyError, listing, suggestion
from veilfit.protocol.provenance import Posted, Transaction
from veilfit.protocol.study import Study
from veilfit.results import exports, provenance
from veilfit.results.cohort import Cohort, Exclusion, describe_cohort
from veilfit.results.conversions import frame, json_ready
from veilfit.results.curve import FittedCurve, fitted_curve
from veilfit.results.effects import with_contrast
from veilfit.results.fit import Fit, ModelRows
from veilfit.results.flow import Flow, flow_of
from veilfit.results.safeguards import describe_safeguards, needlessly_noisy
from veilfit.results.saved import save_fits
from veilfit.results.splines import typical_values
from veilfit.results.suppression import MIN_CELL
from veilfit.results.survival_curves import SurvivalCurves
from veilfit.results.table1 import Table1, published_table1
from veilfit.schedule import RoundState
from veilfit.stats.inference import collinearity, comparison
from veilfit.stats.inference.estimate import Estimate
from veilfit.stats.inference.life_table import Curves
from veilfit.stats.inference.linear import fit_linear
from veilfit.stats.inference.outcome import CohortOutcome
from veilfit.stats.inference.safeguarded import safeguarded
from veilfit.stats.model.conditions import parse_condition
from veilfit.stats.model.design import design_of, monomial_label
from veilfit.stats.model.formula import parse_formula
from veilfit.stats.model.terms import CURVES_PREFIX
from veilfit.views.report import report_page
from veilfit.views.safeguards import further_cohort_notes, safeguard_notes, shared_cohort_advice
from veilfit.views.study import study_csv, study_markdown, study_summary
from veilfit.views.summary import Summary

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd

RESULTS_VERSION = 1
"""Of `Analysis.to_dict`. Stored bundles are verified against that JSON."""


class Analysis:
    def __init__(
        self, study: Study, state: RoundState | v1.RoundState, opening: Sequence[Transaction], posted: Sequence[Posted]
    ) -> None:
        self.study, self.opening, self.posted = study, opening, posted
        self.outcomes = state.outcomes()
        self.pooled, self.rounds, self.owners = self.outcomes[0].pooled, state.round, self.outcomes[0].pooled.owners
        if not self.pooled.rows:
            raise FitError("The first model has no rows: none was eligible, complete and like enough others. Widen it.")
        fits = {
            name: self._wrapped(outcome, estimate)
            for outcome in self.outcomes
            for name, estimate in outcome.estimates.items()
        }
        self.models = {
            model.name: dataclasses.replace(
                fits[model.name], crude={crude.terms[0][0].column: fits[crude.name] for crude in model.crude_models()}
            )
            for model in study.terms.spec.models
            if model.distribution.is_fitted
        }
        self.curves = {
            name.removeprefix(CURVES_PREFIX): self._wrapped_curves(outcome, curves)
            for outcome in self.outcomes
            for name, curves in outcome.curves.items()
        }
        self.statistics = {
            outcome.cohort.prefix + name: rows for outcome in self.outcomes for name, rows in outcome.statistics.items()
        }
        """Rows of each pooled statistic that is neither a model nor Table 1."""
        self.ridges: dict[str, collinearity.Ridge] = {}
        self.warnings: list[str] = []
        """From a rehearsal: what each site's default policy would have refused."""
        self.safeguards = describe_safeguards(self.pooled, study.terms.spec)
        self.notes = safeguard_notes(self.safeguards) + further_cohort_notes(self.fits_and_curves)
        """Sentences on the privacy safeguards, shown under the title and again in the report's methods."""
        self.advice = shared_cohort_advice(needlessly_noisy(list(self.models.values())))
        """How another study could do better. It is for the researcher, and not for a paper."""
        self.min_cell = MIN_CELL
        """The smallest count that Table 1 and the report show."""

    def __getitem__(self, name: str) -> Fit:
        if name in self.curves and name not in self.models:
            raise FitError(f"{name!r} names curves, and no model. Use .curves[{name!r}].")
        if name not in self.models:
            self._require_models()
            raise FitError(
                f"There is no model {name!r}.{suggestion(name, self.models)} They are {', '.join(self.models)}."
            )
        return self.models[name]

    @property
    def fits_and_curves(self) -> list[Fit | SurvivalCurves]:
        return [*self.models.values(), *self.curves.values()]

    def fit(self, formula: str, name: str | None = None) -> Fit:
        """Any linear model on one cohort's terms, from the same totals. Its errors are the classical ones."""
        spec = self.study.terms.spec
        model = parse_formula(formula)
        for known in self.models.values():
            if not name and known.formula == model.formula and known.estimate.family.is_least_squares:
                return known
        if model.random or model.times:
            raise StudyError(f"Cannot fit {model.formula} from these totals. It needs rounds, so list it in a study.")
        if not name:
            name = model.formula[:200]
            if name in self.models:
                name = f"linear {name}"[:200]
        model = model.model_copy(update={"name": name})
        try:
            spec.check_model(model)
        except ValueError as error:
            raise StudyError(f"Cannot fit {error}") from None
        design = design_of(spec, model)
        having = (outcome for outcome in self.outcomes if set(design.monomials) <= set(outcome.pooled.monomials.basis))
        if (outcome := next(having, None)) is None:
            summed = {monomial for outcome in self.outcomes for monomial in outcome.pooled.monomials.basis}
            lacking = listing(monomial_label(spec, monomial) for monomial in design.monomials if monomial not in summed)
            raise StudyError(
                f"The owners sent no sums for {lacking or 'these terms on the same rows'}. Use only terms of one of "
                "the study's models, or open a new study."
            )
        return self._wrapped(outcome, safeguarded(outcome.pooled, fit_linear(outcome.pooled, design)))

    def add_contrast(
        self, terms: str | Mapping[str, float], model: str | None = None, label: str | None = None
    ) -> None:
        """Puts a `Fit.contrast` into every view of this model, or by default of each model that has its terms."""
        fits = [self[model]] if model else self.models.values()
        self.models |= {fit.name: fit for fit in with_contrast(fits, terms, label)}

    def compare(self, *models: Fit | str) -> "pd.DataFrame":
        """Of these fits, names or formulas; by default, of all the study's models."""
        columns = list(comparison.Comparison.__annotations__)
        return frame(self.comparisons(*models), columns=columns).set_index("model")

    def comparisons(self, *models: Fit | str) -> list[comparison.Comparison]:
        """The rows of `compare`."""
        fits = [self._resolved(model) for model in models] if models else self.models.values()
        outcomes = [self.outcomes[fit.cohort] for fit in fits]
        return comparison.compare(
            [
                comparison.Candidate(fit.estimate, own.pooled, own.rows_id)
                for fit, own in zip(fits, outcomes, strict=True)
            ]
        )

    def curve(self, fit: Fit) -> FittedCurve | None:
        return fitted_curve(fit, self.outcomes[fit.cohort].pooled)

    def ridge(self, model: Fit | str | None = None, penalty: float | None = None) -> collinearity.Ridge:
        if model is None:
            self._require_models()
        fit = next(iter(self.models.values())) if model is None else self._resolved(model)
        if not fit.estimate.family.is_least_squares:
            raise FitError(f"Ridge is for linear models, and {fit.name!r} is {fit.family}. Choose another.")
        return collinearity.ridge(self.outcomes[fit.cohort].pooled, fit.estimate.design, penalty)

    @cached_property
    def cohort(self) -> Cohort:
        return describe_cohort(self.outcomes, self.safeguards.exclusions_are_approximate)

    @property
    def eligibility(self) -> list[Exclusion]:
        conditions = map(parse_condition, self.study.terms.spec.eligible)
        return [Exclusion(rule.words, rows) for rule, rows in zip(conditions, self.pooled.ineligible, strict=True)]

    def table1(self) -> "pd.DataFrame":
        return frame(self.cohort.descriptions)

    def published_table1(self) -> Table1:
        return published_table1(self.cohort, self.study.terms.spec, self.min_cell)

    def flow(self) -> Flow:
        return flow_of(self.fits_and_curves, self.eligibility, self.min_cell)

    def correlations(self) -> "pd.DataFrame":
        names = self.cohort.variables
        return frame(self.cohort.correlations, index=names, columns=names, copy=True)

    def sums(self) -> dict[str, float]:
        """The decrypted totals, by name."""
        labelled = ((outcome.cohort.prefix, outcome.pooled.labelled()) for outcome in self.outcomes)
        return {prefix + name: float(value) for prefix, sums in labelled for name, value in sums.items()}

    @property
    def title(self) -> str:
        return self.study.terms.title

    @property
    def excluded(self) -> int:
        return self.pooled.excluded

    @property
    def missing(self) -> dict[str, int]:
        return self.pooled.missing

    @property
    def gas(self) -> dict[str, Any]:
        """From receipts. An owner's figure covers all its rounds, and is None if a receipt was not to be had."""
        return provenance.gas_spent(self.opening, self.posted)

    def chain_steps(self) -> list[provenance.ChainStep]:
        return provenance.chain_steps(self.study, self.opening, self.posted)

    def to_dict(self) -> dict[str, Any]:
        cohort = self.cohort
        record = {
            "format": "veilfit-results",
            "version": RESULTS_VERSION,
            "title": self.title,
            "owners": self.owners,
            "rounds": self.rounds,
            "site_effects": self.study.terms.spec.site_effects,
            "safeguards": dataclasses.asdict(self.safeguards),
            "models": {name: fit.to_dict() for name, fit in self.models.items()},
            "curves": {name: curves.to_dict() for name, curves in self.curves.items()},
            "comparison": self.comparisons(),
            "ridge": {name: dataclasses.asdict(ridge) for name, ridge in self.ridges.items()},
            "table1": {
                "n": cohort.rows,
                "excluded": self.excluded,
                "missing": self.missing,
                "by": cohort.grouped_by,
                "variables": cohort.descriptions,
                "correlations": {"variables": cohort.variables, "matrix": cohort.correlations.tolist()},
            },
            "eligibility": [step._asdict() for step in self.eligibility],
            "statistics": self.statistics,
            "gas": self.gas,
            "provenance": provenance.provenance_record(self.study, self.opening, self.posted),
        }
        return dict(json_ready(record))

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"

    def to_csv(self) -> str:
        """One row for each coefficient, threshold, random effect and point of a curve, at full precision."""
        return study_csv(self)

    def to_markdown(self) -> str:
        return study_markdown(self)

    def to_html(self) -> str:
        return report_page(self)

    def report(self, path: files.PathLike) -> None:
        files.write_new(path, self.to_html())

    def to_word(self, path: files.PathLike) -> None:
        """The report's tables, figures and methods, as a .docx file."""
        exports.save_word(self, path)

    def save_figures(self, folder: files.PathLike) -> list["Path"]:
        """The report's figures, each as SVG and PNG."""
        return exports.save_figures(self, folder)

    def save_covariance(self, path: files.PathLike) -> None:
        """The coefficients and their covariance as CSV, for R."""
        self._require_models()
        exports.save_covariance(self, path)

    def save(self, path: files.PathLike) -> None:
        """Keeps the fits for `load_fits` and `veilfit predict`."""
        self._require_models()
        save_fits(self.models, path)

    def summary(self, *, table1: bool = False, diagnostics: bool = False) -> Summary:
        return study_summary(self, table1, diagnostics)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _resolved(self, model: Fit | str) -> Fit:
        if isinstance(model, Fit):
            return model
        if "~" not in model:
            return self[model]
        formula = parse_formula(model).formula
        return next((fit for fit in self.models.values() if fit.formula == formula), None) or self.fit(model)

    def _require_models(self) -> None:
        if not self.models:
            raise FitError("This study has only curves, and no model. Use its report, JSON or CSV for them.")

    def _selection(self, outcome: CohortOutcome) -> ModelRows:
        return ModelRows(
            subset=[condition.words for condition in outcome.cohort.subset],
            excluded=outcome.pooled.excluded,
            missing={name: count for name, count in outcome.pooled.missing.items() if count},
            safeguards=describe_safeguards(outcome.pooled, self.study.terms.spec),
        )

    def _wrapped_curves(self, outcome: CohortOutcome, curves: Curves) -> SurvivalCurves:
        spec, cohort, rows = self.study.terms.spec, outcome.cohort.position, outcome.pooled.rows
        return SurvivalCurves(**vars(curves), spec=spec, cohort=cohort, nobs=rows, selection=self._selection(outcome))

    def _wrapped(self, outcome: CohortOutcome, estimate: Estimate) -> Fit:
        pooled, design, spec = outcome.pooled, estimate.design, self.study.terms.spec
        centred = (*design.columns, design.response) if pooled.absorbed and pooled.rows else ()
        means = tuple(float(pooled.total(column) / pooled.rows) for column in centred)
        rows = self._selection(outcome)
        inflation = collinearity.variance_inflation(pooled, design)
        typical = typical_values(pooled)
        return Fit(spec, estimate, inflation, means, cohort=outcome.cohort.position, selection=rows, typical=typical)
