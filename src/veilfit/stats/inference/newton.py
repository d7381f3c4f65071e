"""Newton's method for every family, on totals. It decides in exact arithmetic, so all parties take the same steps.

It works on columns that the pooled Gram matrix has made orthonormal, so a step's squared length is the sum of squares
by which it moves the linear predictors.
"""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from flint import fmpq_mat

from veilfit.stats.arrays import Floats
from veilfit.stats.inference.estimate import Status
from veilfit.stats.sums import algebra
from veilfit.stats.sums.pooled import impossible_totals

# Above float64's noise in a log-likelihood, and far below a real overshoot.
_SLACK = Fraction(1, 10**6)
# Under separation each step moves some rows by about 1 and gains less than the last, without end.
_DRIFT = Fraction(1, 4)
_SPENT_GAIN = Fraction(1, 10**9)
_MOST_LENGTHENING = 6
_ZOOM = 32
_STEADY_INFORMATION = 0.05
_MOST_INFORMATION_LOST = 4
_LONGEST_EXTRA_STEP = 2
_DAMPINGS = [Fraction(0), *(Fraction(4) ** power for power in range(-3, 12))]


@dataclass(frozen=True)
class Tolerance:
    """A step within both bounds is the last."""

    gain: Fraction
    """The fall in deviance that it promises, which is its squared length in standard errors."""
    movement: Fraction | None
    """None where the information does not depend on the fit."""
    perfect_deviance: Fraction | None = None
    """A deviance below this proves that every row lies on its own side of the boundary."""


@dataclass(frozen=True)
class Trial:
    """Where the sites are asked to compute."""

    point: Floats
    axes: Floats
    """Directions in which the last information was the identity. Sums along them need few digits."""

    def leading_axes(self, size: int) -> Floats:
        """The same for the first parameters alone, with the rest held where they are."""
        upper = np.linalg.qr(np.linalg.inv(self.axes)[:, :size]).R
        return np.asarray(np.linalg.inv(upper) * np.sign(upper.diagonal()))


@dataclass(frozen=True)
class Evaluation:
    """The totals at a trial, along its axes."""

    information: fmpq_mat
    information_error: Fraction
    score: fmpq_mat
    log_likelihood: Fraction
    deviance: Fraction


@dataclass(frozen=True)
class Accepted:
    """The best trial so far, and Newton's step from it."""

    point: Floats
    evaluation: Evaluation
    root: Floats
    """R with R·Rᵀ the inverse of the information."""
    step: Floats
    gain: Fraction

    @property
    def movement(self) -> Fraction:
        return _dot(self.step, self.step)


@dataclass(frozen=True)
class NewtonFit:
    tolerance: Tolerance
    trial: Trial
    accepted: Accepted | None = None
    status: Status | None = None
    """None while it goes on."""
    step_length: float = 1
    """From the accepted point to the trial, in Newton steps."""
    extras: int = 0
    """How many of the last parameters are no coefficients. The likelihood need not be concave in those."""
    has_separate_extras: bool = False
    """Whether the information between any two of those is zero. The axes then keep it so, and it need not be sent."""

    def after_overflow(self) -> "NewtonFit":
        """The sums at the trial were too large for their slots."""
        if self.accepted:
            return self._retreat(self.accepted)
        return replace(self, trial=Trial(self.trial.point, self.trial.axes / _ZOOM))

    def after(self, evaluation: Evaluation) -> "NewtonFit":
        if self.accepted:
            best = self.accepted.evaluation.log_likelihood
            if evaluation.log_likelihood < best - _SLACK * (1 + abs(best)):
                return self._retreat(self.accepted)
        accepted, local_root, is_damped = self._step(evaluation)
        if not is_damped and (status := self._verdict(accepted, local_root)):
            return replace(self, accepted=accepted, status=status)
        step = accepted.step
        length = self._next_length(accepted)
        # Only the part of the step along which information has been lost is lengthened.
        fading = step - algebra.nearest_floats(algebra.from_floats(self.trial.axes) * evaluation.score).ravel()
        trial = Trial(accepted.point + step + (length - 1) * fading, accepted.root)
        return replace(self, trial=trial, accepted=accepted, step_length=length)

    def lengthened(self, length: float) -> "NewtonFit":
        assert self.accepted
        return replace(self, trial=Trial(self.accepted.point + length * self.accepted.step, self.accepted.root))

    def _step(self, evaluation: Evaluation) -> tuple[Accepted, Floats, bool]:
        """Newton's, with the extra parameters held back as far as it takes to go uphill and not too far."""
        size, was_indefinite = len(self.trial.point), False
        for damping in _DAMPINGS if self.extras else _DAMPINGS[:1]:
            information = fmpq_mat(evaluation.information)
            for j in range(size - self.extras, size):
                information[j, j] += algebra.rational(damping * (1 + was_indefinite))
            if not algebra.is_positive_semidefinite(information, evaluation.information_error):
                was_indefinite = True
                continue
            first = size - self.extras if self.has_separate_extras else 0
            local_root = algebra.from_floats(_inverse_root(information, evaluation.information_error, first))
            root = algebra.from_floats(self.trial.axes) * local_root
            whitened_score = local_root.transpose() * evaluation.score
            gain = sum((algebra.fraction(entry) ** 2 for entry in whitened_score.entries()), Fraction(0))
            step = algebra.nearest_floats(root * whitened_score).ravel()
            if abs(step[size - self.extras :]).max(initial=0) <= _LONGEST_EXTRA_STEP or damping == _DAMPINGS[-1]:
                accepted = Accepted(self.trial.point, evaluation, algebra.nearest_floats(root), step, gain)
                return accepted, algebra.nearest_floats(local_root), bool(damping)
        raise impossible_totals()

    def _retreat(self, accepted: Accepted) -> "NewtonFit":
        length = 1 if self.step_length > 1 else self.step_length / 2
        return replace(self, trial=Trial(accepted.point + length * accepted.step, accepted.root), step_length=length)

    def _verdict(self, accepted: Accepted, local_root: Floats) -> Status | None:
        perfect = self.tolerance.perfect_deviance
        if perfect and accepted.evaluation.deviance < perfect:
            return "separated"
        information = algebra.nearest_floats(accepted.evaluation.information)
        change = abs(information - np.eye(len(information))).max(initial=0)
        # Far rows that are already fitted perfectly may move a long way while nothing else changes.
        is_steady = self.accepted is not None and self.step_length >= 1 and change <= _STEADY_INFORMATION
        is_precise = (local_root**2).max(initial=0) <= _MOST_INFORMATION_LOST
        most = self.tolerance.movement
        is_small = is_precise and (most is None or accepted.movement <= most)
        if accepted.gain <= self.tolerance.gain and (is_small or is_steady):
            return "converged"
        if most and accepted.gain < _SPENT_GAIN and accepted.movement > _DRIFT and not is_steady:
            return "separated"
        return None

    def _next_length(self, accepted: Accepted) -> float:
        """Steps that keep their direction and do not shrink have far to go."""
        last = self.accepted
        if (
            not last
            or not self.tolerance.movement
            or self.step_length < 1
            or accepted.movement <= _DRIFT
            or accepted.gain >= last.gain
        ):
            return 1
        overlap, nearly = _dot(accepted.step, last.step), Fraction(4, 5)
        if overlap < nearly * last.movement or overlap**2 < nearly * last.movement * accepted.movement:
            return 1
        # Each step divides the gain by e, and it must not fall below what the totals can resolve.
        steps_left = int(accepted.gain / _SPENT_GAIN).bit_length() * 7 // 10 + 1
        return min(2 * self.step_length, _MOST_LENGTHENING, steps_left)


def _inverse_root(information: fmpq_mat, error: Fraction, first: int) -> Floats:
    """Triangular, from the `first` parameter round. The totals' error keeps it finite where information vanishes."""
    information, size = fmpq_mat(information), information.nrows()
    for j in range(size):
        information[j, j] += algebra.rational(3 * size * error)
    basis = algebra.orthonormalise(information, among=[*range(first, size), *range(first)])
    if len(basis.kept) < size:
        raise impossible_totals()
    return np.roll(basis.rounded_root(information), first, axis=1)


def _dot(a: Floats, b: Floats) -> Fraction:
    return sum((Fraction(x) * Fraction(y) for x, y in zip(a.tolist(), b.tolist(), strict=True)), Fraction(0))
