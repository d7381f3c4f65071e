"""The commands and their options. Imports nothing heavy, so that --help is instant."""

import argparse
from typing import Any

_DESCRIPTION = """One regression over many owners' rows, with no trusted server.

Start with `veilfit demo`. `veilfit COMMAND --help` explains a command."""

_ROLES = {
    "To try it": ("demo", "rehearse", "node"),
    "Every party": ("init", "trust", "passphrase", "status", "relay"),
    "Owner": ("serve", "check", "submit", "decline", "leave", "history", "outsource"),
    "Researcher": ("draft", "deploy", "open", "analyze", "predict"),
    "Guardian": ("release",),
    "Reviewer": ("verify",),
}


class _Command:
    def __init__(self, commands: Any, name: str, summary: str, *positionals: tuple[str, str, str | None]) -> None:
        self.parser = commands.add_parser(
            name, help=summary, description=summary[0].upper() + summary[1:] + ".", allow_abbrev=False
        )
        for destination, explanation, count in positionals:
            self.parser.add_argument(destination, help=explanation, nargs=count)
        _add_shared(self.parser, argparse.SUPPRESS)

    def option(self, flags: str, metavar: str, explanation: str, **more: Any) -> "_Command":
        self.parser.add_argument(*flags.split(), metavar=metavar, help=explanation, **more)
        return self

    def flag(self, flags: str, explanation: str) -> "_Command":
        self.parser.add_argument(*flags.split(), action="store_true", help=explanation)
        return self

    def reads_data(self) -> "_Command":
        self.option("--site", "FILE", "this site's own column names, level spellings and missing codes")
        self.option(
            "--decimal",
            "MARK",
            "the decimal mark, . or , where a file leaves it in doubt",
            choices=[".", ","],
        )
        self.option("--encoding", "NAME", "for text that is not UTF-8, UTF-16 or Windows-1252")
        return self.option("--sheet", "NAME", "the sheet of a workbook")

    def applies_rules(self) -> "_Command":
        self.option("--policy", "FILE", "this site's policy (default: policy.toml in the home, if there is one)")
        self.option(
            "--waive",
            "RULE",
            "waive one rule for this data; `check` prints each waiver",
            action="append",
            default=[],
        )
        return self.option("--dataset", "NAME", "these rows are a data set of their own, despite shared column names")

    def shows_results(self) -> "_Command":
        formats = self.parser.add_mutually_exclusive_group()
        for name, label in (("json", "JSON"), ("csv", "the coefficients as CSV"), ("markdown", "Markdown")):
            formats.add_argument(f"--{name}", dest="format", action="store_const", const=name, help=f"print {label}")
        self.option(
            "--formula",
            "FORMULA",
            "also fit this linear model from the same totals",
            action="append",
            default=[],
        )
        self.flag("--table1", "also print Table 1 and the correlations").flag("--vif", "also print variance inflation")
        self.flag("--ridge", "also fit each linear model by ridge, with the penalty that GCV chooses")
        self.option(
            "--contrast",
            "TERMS",
            "also estimate this weighted sum of coefficients, such as 'C against B = arm[T.c] - arm[T.b]'",
            action="append",
            default=[],
        )
        self.option("--min-cell", "N", "the smallest count that Table 1 and the report show (default: 5)", type=int)
        self.option("--save", "FILE", "keep the fits, for `veilfit predict`")
        self.option("--covariance", "FILE.csv", "write the coefficients and their covariance, for R")
        self.option("--word", "FILE.docx", "write the report's tables, figures and methods for Word")
        self.option("--figures", "DIR", "write the report's figures as SVG and PNG, in a new folder")
        return self.option("--report", "FILE.html", "write a self-contained report")


def _add_shared(parser: argparse.ArgumentParser, default: object) -> None:
    parser.add_argument(
        "--home", metavar="DIR", default=default, help="the party (default: $VEILFIT_HOME or ~/.veilfit)"
    )
    parser.add_argument(
        "--rpc", metavar="URL", default=default, help="the chain (default: $VEILFIT_RPC or the local node)"
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "veilfit",
        usage="veilfit [options] COMMAND ...",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    _add_shared(parser, None)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", prog="veilfit", help=argparse.SUPPRESS)
    study, described = ("study", "the signed study.json", None), ("study", "the study file, in TOML", None)
    rows = "CSV, TSV, Excel or Parquet; several files count as one site"
    new_file = ("-o --output", "FILE")

    _Command(commands, "demo", "run a whole study on bundled data and a throwaway chain").shows_results()
    (
        _Command(
            commands,
            "rehearse",
            "play every role on local files",
            described,
            ("data", "one file for each owner", "+"),
        )
        .option("--absent", "N", "in a study with a quorum, add N owners who never submit", type=int, default=0)
        .reads_data()
        .shows_results()
    )
    (
        _Command(commands, "node", "run a local Ganache to play on")
        .option("--port", "N", "default: 8545", type=int, default=8545)
        .option("--data", "DIR", "keep the chain in this folder, and go on from it", dest="chain_folder")
    )
    (
        _Command(commands, "init", "make a party's keys and its card", ("name", "as the others will see it", None))
        .option(*new_file, "the card (default: from the name)")
        .flag("--passphrase", "ask for a passphrase to protect the keys (or set VEILFIT_PASSPHRASE)")
        .option(
            "--keystore",
            "FILE",
            "use the account in this JSON keystore (password: asked, or VEILFIT_KEYSTORE_PASSWORD)",
        )
    )
    _Command(
        commands,
        "trust",
        "pin a study's roster by its code, or cards from the parties themselves",
        ("cards", "a study.json, or cards; with none, list the pins", "*"),
    ).flag("--remove", "unpin them").option("--code", "WORDS", "the roster code from the call", nargs="+")
    _Command(commands, "passphrase", "add or change the passphrase (asked, or VEILFIT_NEW_PASSPHRASE)")
    (
        _Command(commands, "serve", "take part from a browser on this machine")
        .option("--port", "N", "default: 0, for any that is free", type=int, default=0)
        .flag("--no-browser", "only print the page's address")
        .flag("--demo", "try the page on bundled data and a throwaway chain")
    )
    _Command(commands, "deploy", "deploy the contract, once for each chain")
    (
        _Command(
            commands,
            "draft",
            "draft a study file from a sample",
            ("data", "a sample of the rows", None),
        )
        .option("--outcome", "COLUMN", "default: the last column")
        .option(*new_file, "default: print it")
        .reads_data()
    )
    (
        _Command(commands, "open", "make a key and publish a study", described)
        .option(*new_file, "the signed study (default: the study file's name, with .json)")
        .option("--contract", "ADDRESS", "a contract that another party deployed")
        .flag("--fund", "send each owner and guardian the ether that the study can need")
    )
    (
        _Command(
            commands,
            "check",
            "see offline what would leave, and what is wrong",
            study,
            ("data", rows, "+"),
        )
        .option("--note", "FILE", "write what blocks this site, with no value or count, for the researcher")
        .flag("--sums", "also list every sum that would be encrypted")
        .flag("--json", "print JSON")
        .reads_data()
        .applies_rules()
    )
    (
        _Command(commands, "submit", "consent, encrypt and send", study, ("data", rows, "*"))
        .flag("-y --yes", "answer the consent prompt; it waives nothing")
        .option("--record", "FILE", "keep a one-page record of the consent")
        .option(*new_file, "work offline, and write the signed reply for a relay")
        .option("--after", "FILE", "offline: the file of the last round")
        .option("--timeout", "SECONDS", "stop waiting for other owners, or the node, after this long", type=float)
        .reads_data()
        .applies_rules()
    )
    (
        _Command(commands, "decline", "sign that it will never send sums", study)
        .flag("-y --yes", "do not ask")
        .option(*new_file, "work offline, and write it for a relay")
    )
    (
        _Command(commands, "leave", "let later studies go on without it, though that shows its means", study)
        .flag("-y --yes", "do not ask")
        .option(*new_file, "the signed leave, for the researcher", required=True)
        .option("--waive", "RULE", "waive one rule", action="append", default=[])
    )
    _Command(commands, "history", "list all that has left this site").flag("--json", "print JSON")
    (
        _Command(
            commands,
            "relay",
            "pay to send offline owners' replies",
            study,
            ("replies", "their files", "*"),
        )
        .option(*new_file, "write the complete round's file, for the owners' next round")
        .option("--round", "N", "the round for -o (default: the latest)", type=int)
    )
    (
        _Command(commands, "release", "close a round that is due, and release its pads", study)
        .option("--confirmations", "N", "on a chain with no finalized block, the depth that is final", type=int)
        .option(
            "--timeout",
            "SECONDS",
            "how long to wait for finality, or the node (default: 1800)",
            type=float,
            default=1800,
        )
    )
    _Command(commands, "status", "who is in, what happens next, and who must act", study).flag("--json", "print JSON")
    (
        _Command(commands, "analyze", "decrypt the totals, and give the fit", study)
        .shows_results()
        .option("--bundle", "FILE", "export what `veilfit verify` needs; it discloses the pooled totals")
    )
    _Command(
        commands,
        "verify",
        "recompute a fit; with --rpc, against the chain",
        ("bundle", "from `analyze --bundle`", None),
    ).shows_results()
    (
        _Command(
            commands,
            "predict",
            "predict for new rows",
            ("fit", "from `analyze --save`", None),
            ("data", "the new rows", None),
        )
        .option("--model", "NAME", "needed where several were saved")
        .option("--times", "T", "for a Cox model: survival at these times, as in 90,365", nargs="+", default=[])
        .option("--alpha", "A", "default: 0.05, for 95%% intervals", type=float, default=0.05)
        .option(*new_file, "default: print CSV")
        .reads_data()
    )
    _add_outsource(commands, described, ("data", rows, "+"))
    parser.description = "\n\n".join([_DESCRIPTION, *(_role_help(role, commands.choices) for role in _ROLES)])
    return parser


def _role_help(role: str, parsers: dict[str, argparse.ArgumentParser]) -> str:
    return "\n".join([f"{role}:", *(f"  {name:<11} {parsers[name].description}" for name in _ROLES[role])])


def _add_outsource(commands: Any, *inputs: tuple[str, str, str | None]) -> None:
    outsource = _Command(commands, "outsource", "one owner's fit on a worker that must not see the rows")
    steps = outsource.parser.add_subparsers(dest="step", metavar="STEP", required=True)
    job = ("job", "the job's folder", None)
    (
        _Command(steps, "prepare", "client: write a job; secrets stay in the home", *inputs)
        .option("-o --output", "DIR", "the job's folder", required=True)
        .option("--method", "NAME", "ckks (the default), rns or mask", choices=["ckks", "rns", "mask"], default="ckks")
        .option("--model", "NAME", "needed where the study has several")
        .option("--degree", "N", "of the sigmoid for ckks: 3, or 7 (the default)", type=int, choices=[3, 7])
        .option("--protocol", "N", "for mask: 1 or 2", type=int, choices=[1, 2])
        .flag("--accept-leak", "for mask: accept what the worker can learn")
        .reads_data()
    )
    _Command(steps, "solve", "worker: compute the answer, without any key", job)
    _Command(steps, "finish", "client: recover the answer, verify it and report", job).flag("--json", "print JSON")
