"""What a fit holds beside its slopes, as tidy rows: thresholds, a baseline, a random effect, and its kind of errors."""

import itertools
import math
from typing import TYPE_CHECKING, Any

from veilfit.stats.inference.estimate import Estimate
from veilfit.stats.survival.pieces import Pieces

if TYPE_CHECKING:
    from veilfit.results.fit import Fit

Row = dict[str, Any]


def error_kind(estimate: Estimate) -> str:
    if estimate.design.model.cluster:
        return "clustered"
    if not estimate.is_robust:
        return "classical"
    # As in R's coxph, a Cox model's sandwich has no factor for small samples.
    return "HC0" if estimate.family.has_times else "HC1"


def random_effect_rows(estimate: Estimate) -> dict[str, Row]:
    if not (effect := estimate.random_effect):
        return {}
    row = {
        "clusters": effect.clusters,
        "sd": float(effect.sd),
        "sd_low": float(effect.sd_low),
        "sd_high": float(effect.sd_high),
        "variance": float(effect.sd**2),
        "icc": float(effect.icc),
        "median_ratio": effect.median_ratio if estimate.ratio_name else math.nan,
        "on_boundary": effect.is_on_boundary,
    }
    return {effect.name: row}


def baseline_rows(fit: "Fit") -> list[Row]:
    """One for each stratum of a pooled baseline. Thin crossings of levels share one."""
    if not (baseline := fit.estimate.baseline):
        return []
    columns = [fit.spec.column[name] for name in fit.estimate.design.model.strata]
    titles = ([f"{column.title} {column.level_title(level)}" for level in column.levels or ()] for column in columns)
    labels = [", ".join(crossing) or "All" for crossing in itertools.product(*titles)]
    spans = itertools.pairwise(Pieces(baseline.breaks, baseline.stratum_of).firsts)
    return [
        {
            "levels": [label for label, own in zip(labels, baseline.stratum_of, strict=True) if own == stratum],
            "breaks": list(map(float, baseline.breaks[stratum])),
            "log_hazards": baseline.log_hazards[first:last].tolist(),
        }
        for stratum, (first, last) in enumerate(spans)
    ]


def structure_record(fit: "Fit") -> Row:
    """For the JSON. A model has only the keys that apply to it."""
    estimate, model = fit.estimate, fit.estimate.design.model
    record: Row = {"standard_errors": error_kind(estimate), "ratio_name": estimate.ratio_name}
    if model.cluster:
        record |= {"clustered_by": model.cluster, "clusters": estimate.clusters}
    if model.weights:
        record["weights"] = model.weights
    if model.random:
        record["random_effects"] = random_effect_rows(estimate)
    if estimate.family.has_thresholds:
        record["thresholds"] = [threshold._asdict() for threshold in estimate.thresholds]
    if estimate.family.has_times:
        record["baseline"] = {"kind": "by site" if fit.spec.site_effects else "pooled", "strata": baseline_rows(fit)}
        record["proportional_hazards"] = estimate.proportionality
    if model.heterogeneity:
        record["heterogeneity"] = [variation._asdict() for variation in estimate.heterogeneity]
    return record
