import pytest
from support.world import described

from veilfit import StudyError
from veilfit.researcher.study_file import StudyFile
from veilfit.stats.model.design import design_of
from veilfit.stats.model.formula import parse_formula


@pytest.mark.parametrize(
    ("formula", "expanded"),
    [
        ("y~x", "y ~ x"),
        ("y ~ 1", "y ~ 1"),
        ("y ~ x - 1", "y ~ x - 1"),
        ("y ~ 0 + x", "y ~ x - 1"),
        ("y ~ -1 + x + x", "y ~ x - 1"),
        ("y ~ a*b + c", "y ~ a + b + c + a:b"),
        ("y ~ a*b*c - c:b:a", "y ~ a + b + c + a:b + a:c + b:c"),
        ("y ~ (a + b + c)^2", "y ~ a + b + c + a:b + a:c + b:c"),
        ("y ~ (a + b + c)**3 - a:b", "y ~ a + b + c + a:c + b:c + a:b:c"),
        ("I(b-a) ~ log(x+1) + I((x-5)**2) + I(-w/h^2)", "I(b - a) ~ log(x + 1) + I((x - 5)^2) + I(-w / h^2)"),
        ("y ~ rcs(x, c(-1, 2.5, 4)) * g", "y ~ rcs(x, c(-1, 2.5, 4)) + g + rcs(x, c(-1, 2.5, 4)):g"),
        ("y ~ a + b + -1", "y ~ a + b - 1"),
        ("y ~ (a + b):c + b:b", "y ~ b + a:c + b:c"),
        ("log(y) ~ I(x^2) + I(log(x)**3) + sqrt(z) + I(z)", "log(y) ~ I(x^2) + I(log(x)^3) + sqrt(z) + z"),
        ("Sepal.Length ~ `weight (kg)` + größe + log", "Sepal.Length ~ `weight (kg)` + größe + log"),
        ("y ~ offset(log(t)) +\n x", "y ~ x + offset(log(t))"),
    ],
)
def test_formulas_expand_as_in_r(formula, expanded):
    assert parse_formula(formula).formula == expanded
    assert parse_formula(expanded) == parse_formula(formula)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ __import__('os').system('true')", r"__import__\(\) cannot be used"),
        ("y ~ I(open('f'))", r"open\(\) cannot be used"),
        ("y ~ {x + 1}", "expected a column's name"),
        ("y ~ x; z", "';' is not expected"),
        ("y ~ C(g)", "declare a category's levels"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ (a + b)^0.5", "order of interactions"),
        ("y ~ I(x^13)", "between -4 and 4"),
        ("y ~ I(a * b + c)", "only a weighted sum"),
        ("y ~ I(log(x) + 1)", "only a weighted sum"),
        ("y ~ rcs(x, 4)", "rising knots"),
        ("y ~ .", "expected a column's name"),
        ("y ~ x +", "ends too early"),
        ("y x", "expected '~'"),
        ("y ~ `a\x1b`", "one line"),
        ("y ~ a:b:c:d:e", "more than 4 parts"),
        ("y ~ " + "(" * 50 + "x" + ")" * 50, "nested"),
        ("y ~ " + "+".join(f"x{i}" for i in range(201)), "more than 200 terms"),
        ("y ~ " + "x+" * 6000, "longer than"),
    ],
)
def test_anything_else_is_refused_with_its_cause(formula, cause):
    with pytest.raises(StudyError, match=cause):
        parse_formula(formula)


@pytest.mark.parametrize(
    ("formula", "labels"),
    [
        ("y ~ g + h", "Intercept g[T.b] g[T.c] h[T.v]"),
        ("y ~ g + h - 1", "g[a] g[b] g[c] h[T.v]"),
        ("y ~ g * h", "Intercept g[T.b] g[T.c] h[T.v] g[T.b]:h[T.v] g[T.c]:h[T.v]"),
        ("y ~ g + g:h", "Intercept g[T.b] g[T.c] g[a]:h[T.v] g[b]:h[T.v] g[c]:h[T.v]"),
        ("y ~ h + x:g", "Intercept h[T.v] x:g[a] x:g[b] x:g[c]"),
    ],
)
def test_categories_are_coded_as_in_r(formula, labels):
    spec = StudyFile.load(described(formula, columns={"g": {"levels": list("abc")}, "h": {"levels": list("uv")}})).spec
    assert design_of(spec, spec.models[0]).labels == tuple(labels.split())
