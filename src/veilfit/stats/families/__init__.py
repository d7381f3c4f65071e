"""The families, one to a file. docs/development.md shows how to add one."""

from veilfit.errors import suggestion
from veilfit.stats.families.base import Family
from veilfit.stats.families.binomial import Binomial
from veilfit.stats.families.cox import Cox, Curves
from veilfit.stats.families.gamma import Gamma
from veilfit.stats.families.gaussian import Gaussian
from veilfit.stats.families.negbin import NegativeBinomial
from veilfit.stats.families.ordinal import Ordinal
from veilfit.stats.families.poisson import Poisson
from veilfit.stats.families.quasipoisson import QuasiPoisson

__all__ = ["DEFAULT_FAMILY", "FAMILIES", "Family", "family_name"]

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Gaussian(),
        Binomial(),
        Poisson(),
        QuasiPoisson(),
        NegativeBinomial(),
        Gamma(),
        Ordinal(),
        Cox(),
        Curves(),
    )
}
DEFAULT_FAMILY = Gaussian.name


def family_name(name: str) -> str:
    """Raises ValueError unless a family has this name."""
    if name in FAMILIES:
        return name
    meant = next((family.name for family in FAMILIES.values() if name.lower() in family.other_names), name)
    *others, last = (family.name for family in FAMILIES.values() if family.is_fitted)
    raise ValueError(f"should be {', '.join(others)} or {last}.{suggestion(meant, FAMILIES)}")
