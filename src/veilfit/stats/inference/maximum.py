"""From the last of Newton's steps to an estimate, with its dispersion, thresholds, baseline or random effect."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.inference.estimate import Baseline, Estimate, RandomEffect, Threshold, f_tail
from veilfit.stats.inference.likelihood import Maximum, likelihood_estimate
from veilfit.stats.inference.newton import Accepted
from veilfit.stats.inference.whitened import WhitenedModel
from veilfit.stats.likelihoods.base import Setting

_LIKELIHOOD_FIGURES = ("log_likelihood", "aic", "bic", "lr_statistic", "lr_p_value")


def estimate_at_maximum(
    model: WhitenedModel, setting: Setting, best: Accepted, sums: Mapping[str, float], baseline: Estimate | None
) -> Estimate:
    pooled, design, family, point = model.pooled, model.design, model.family, best.point + best.step
    extra, extra_root = point[model.size :], best.root[model.size :]
    # The last step was not evaluated, but so small a step gains what it promises.
    is_twice_the_likelihood = family.absorbs_intercept or design.model.random or not len(extra)
    deviance = float(best.evaluation.deviance - (best.gain if is_twice_the_likelihood else 0)) * setting.dispersion
    log_likelihood = float(best.evaluation.log_likelihood + best.gain / 2)
    maximum = Maximum(model.unwhitened(point), model.unwhitened_root(best.root), log_likelihood, deviance, len(extra))
    estimate = likelihood_estimate(pooled, design, model.kept, maximum, baseline)
    statistics = estimate.statistics | family.summarise_extras(extra, np.linalg.norm(extra_root, axis=1))

    if not is_twice_the_likelihood and "null_deviance" in statistics:
        # The two deviances are then under different extra parameters.
        statistics["null_deviance"] = math.nan

    if name := design.model.random:
        effect = RandomEffect.of(
            name, round(sums["clusters"]), abs(extra[0]), float(np.linalg.norm(extra_root)), family.latent_variance
        )
        return replace(estimate, statistics=statistics, random_effect=effect)
    estimate = replace(
        estimate,
        statistics=statistics | (family.summarise_sums(sums, pooled.rows, estimate.df_residual) if sums else {}),
    )
    if family.has_dispersion:
        return _with_dispersion(estimate, setting)
    if not family.absorbs_intercept or setting.site_effects:
        return estimate
    # The extra parameters were fitted beside centred columns, and are reported for columns of zero.
    sign = -1 if family.has_thresholds else 1
    extra, extra_root = extra + sign * model.constant(point[:, None]), extra_root + sign * model.constant(best.root)
    if setting.pieces:
        pieces, joint_root = setting.pieces, np.vstack([maximum.root, extra_root])
        return replace(estimate, baseline=Baseline(pieces.breaks, pieces.stratum_of, extra, joint_root))
    return replace(estimate, thresholds=_thresholds(model, extra, extra_root))


def _thresholds(model: WhitenedModel, values: Floats, root: Floats) -> tuple[Threshold, ...]:
    levels = model.pooled.spec.column[model.design.model.outcome.column].levels or ()
    present, errors = [levels[level] for level in model.levels], np.linalg.norm(root, axis=1)
    return tuple(map(Threshold, present, present[1:], values.tolist(), errors.tolist()))


def _with_dispersion(estimate: Estimate, setting: Setting) -> Estimate:
    """There is then no likelihood, and F takes the place of its ratio."""
    statistics, df_residual = dict(estimate.statistics), estimate.df_residual
    deviance, df_model = statistics["deviance"], int(statistics.get("df_model", 0))
    dispersion = statistics.get("dispersion", deviance / max(df_residual, 1))
    if df_model:
        ratio = (statistics["null_deviance"] - deviance) / df_model / dispersion
        statistics |= {"f_statistic": ratio, "f_p_value": f_tail(ratio, df_model, df_residual)}
    statistics |= dict.fromkeys(_LIKELIHOOD_FIGURES, math.nan)
    if estimate.family.is_least_squares:
        statistics = {
            "rss": deviance,
            "sigma": math.sqrt(dispersion),
            "df_model": len(estimate.slopes) - len(estimate.aliased),
        }
        statistics |= dict.fromkeys(("r_squared", "adj_r_squared", *_LIKELIHOOD_FIGURES[:3]), math.nan)
    return replace(estimate, root=estimate.root * math.sqrt(dispersion / setting.dispersion), statistics=statistics)
