"""One self-contained page for a study. It runs no script and loads nothing."""

import html
from importlib import metadata

from veilfit.protocol.study import RELEASE_ROUND
from veilfit.results.analysis import Analysis
from veilfit.results.grid import Grid
from veilfit.results.plots import coefficient_plot, line_plot

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --soft: #566070; --rule: #d9dee5; --mark: #1f62b0; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #a3adbb; --rule: #39414d; --mark: #7db4f5; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); max-width: 58rem; margin: 2rem auto; padding: 0 1rem; }
h1, h3, p { overflow-wrap: anywhere; }
h1 { font-size: 1.7rem; line-height: 1.2; margin-bottom: .3rem; }
h2 { font-size: 1.2rem; margin-top: 2rem; border-bottom: 1px solid var(--rule); }
h3 { font-size: 1rem; margin: 1.4rem 0 .4rem; }
.scroll { overflow-x: auto; margin: .5rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .9rem; }
th, td { padding: .2rem .6rem; white-space: nowrap; }
thead { border-bottom: 1px solid var(--ink); }
tbody tr { border-bottom: 1px solid var(--rule); }
.note, figcaption { color: var(--soft); font-size: .85rem; margin: .15rem 0; }
.provenance td { font: .78rem/1.6 ui-monospace, monospace; }
figure { margin: 1rem 0; max-width: 720px; break-inside: avoid; }
svg text { font-size: 12px; fill: var(--ink); }
svg circle { fill: var(--mark); }
.grid { stroke: var(--rule); }
.zero { stroke: var(--soft); stroke-dasharray: 4 3; }
.data { stroke: var(--mark); stroke-width: 2; fill: none; }
.band { fill: var(--mark); opacity: .2; }
"""


def report_page(analysis: Analysis) -> str:
    terms = analysis.study.terms
    title = html.escape(terms.title)
    lead = f"{analysis.pooled.rows:,} rows from {analysis.owners} owners, for {terms.researcher.name}"
    parts = [f"<h1>{title}</h1>", f'<p class="note">{html.escape(lead)}</p>', "<h2>Results</h2>"]
    for fit in analysis.models.values():
        parts += [grid.html() for grid in fit.grids(diagnostics=True)]
        parts += [coefficient_plot(fit), line_plot(fit, analysis.pooled)]
    parts += [grid.html() for grid in analysis.closing_grids()]
    parts += ["<h2>The pooled data</h2>", *(grid.html() for grid in analysis.descriptive_grids())]
    parts += ["<h2>Methods</h2>", f"<p>{html.escape(methods(analysis))}</p>"]
    parts += [
        '<h2>Provenance</h2><div class="provenance">',
        *(grid.html() for grid in _provenance(analysis)),
        "</div>",
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{_STYLE}</style></head><body>\n"
        + "\n".join(filter(None, parts))
        + "\n</body></html>\n"
    )


def methods(analysis: Analysis) -> str:
    terms, spec = analysis.study.terms, analysis.study.terms.spec
    families = {fit.family for fit in analysis.models.values()}
    names = [name for family, name in (("binomial", "logistic"), ("poisson", "Poisson")) if family in families]
    of_roster = f" of the {len(terms.owners)} invited" if analysis.owners < len(terms.owners) else ""
    sentences = {
        f"Data from {analysis.owners} sites{of_roster} were analysed with veilfit {metadata.version('veilfit')}. "
        "No row "
        f"left its site: each sent padded sums under a {8 * len(terms.modulus)}-bit Paillier key, and only their total "
        "over sites was decrypted.": True,
        f"The analysis used the {analysis.pooled.rows:,} rows that were complete on every variable, and excluded "
        f"{analysis.excluded:,}.": True,
        "Linear models were fitted by least squares in exact arithmetic, with t-based intervals.": "gaussian"
        in families,
        f"The {' and '.join(names)} models were fitted by maximum likelihood, with Newton's method over "
        f"{analysis.rounds} rounds and Wald intervals.": bool(names),
        "The AUC pools pairs of rows within sites.": "binomial" in families,
        "Each model has a fixed intercept for each site, which was removed at the site.": spec.site_effects,
        "Standard errors in the study's own models are heteroscedasticity-robust (HC1).": spec.robust,
        "StudyDefinition that were linear combinations of earlier ones were left out.": any(
            fit.aliased for fit in analysis.models.values()
        ),
        "Tests are two-sided and not adjusted for multiplicity.": True,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _provenance(analysis: Analysis) -> list[Grid]:
    study, terms = analysis.study, analysis.study.terms
    facts = [["Chain", str(terms.chain_id)], ["Contract", terms.contract], ["Study", study.id]]
    steps = [["open", terms.researcher.name, each.hash, f"{each.gas:,}"] for each in analysis.opening]
    for each in analysis.posted:
        number, signer = each.submission.round, each.submission.signer
        step = "release" if number == RELEASE_ROUND else f"round {number}"
        steps.append(
            [
                step,
                study.signers(number)[signer].name,
                each.transaction or "",
                f"{each.gas:,}" if each.gas else "",
            ]
        )
    return [
        Grid("", ["Item", "Value"], [*facts, ["Researcher", terms.researcher.label]], text_columns=2),
        Grid("", ["Step", "Party", "Transaction", "Gas"], steps, text_columns=3),
    ]
