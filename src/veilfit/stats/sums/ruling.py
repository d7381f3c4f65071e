"""What the safeguards decided for all sites alike, as far as the sums and the results must know it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from veilfit.stats.model.design import Atom, Monomial
from veilfit.stats.model.spec import Spec

SCREEN = "screen"
"""The name of the statistic whose result has a `ruling`."""
LIGHT_SPREAD = 0.01
MANY_OWNERS = 10
"""Among this many, no search over the sites' counts can find them."""

Level = tuple[str, int]


@dataclass(frozen=True)
class Scale:
    """Roughly where a number's values lie, in powers of two."""

    lowest: int
    highest: int
    """Most sizes other than zero lie between these."""
    deviation: int
    """Half the rows lie within this of their site's median."""
    negative_share: float


@dataclass(frozen=True)
class Ruling:
    spread: float = 0
    """The least standard deviation of the rows' weights, or zero where the totals are exact."""
    is_screened: bool = False
    withheld: frozenset[Monomial] = frozenset()
    """No sum carries these."""
    thin_levels: frozenset[Level] = frozenset()
    """Levels that are no crowd, so that sites with one or two such rows left them out."""
    is_further: bool = False
    level_spreads: Mapping[Level, float] = field(default_factory=dict)
    """In a further cohort, the spread for the rows of each level, if that is more."""
    leader: int | None = None
    """The first of the study's cohorts that has these very rows, and so these weights."""
    octaves: Mapping[Atom, int] = field(default_factory=dict)
    """Each number's size, in powers of two. With the blurred count of rows, they place the sums in narrow slots."""
    rows: int = 0

    @property
    def widest_spread(self) -> float:
        return max([self.spread, *self.level_spreads.values()])


def hides_site_counts(spec: Spec, owners: int) -> bool:
    """Among few owners, sums that are centred within sites would lead a search to each site's counts."""
    return spec.site_effects and not spec.exact and owners < MANY_OWNERS
