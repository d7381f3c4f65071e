"""Cost against rows, predictors and owners, and the time of every command."""

import functools
import os
from unittest import mock

import matplotlib.pyplot as plt
from build_artifact import ROOT
from measure import chain, numbers, run, seconds, side_by_side, study_of, table, timed
from support.world import World, own_sums

import veilfit
from veilfit import files
from veilfit.protocol.identity import Identity
from veilfit.protocol.study import NO_INPUT
from veilfit.protocol.submission import make_submission


def by_rows(make):
    world = make()
    study, found = world.draw_up(study_of(10)), {}
    for rows in (1_000, 10_000, 100_000, 1_000_000, 4_000_000):
        (took,) = side_by_side(functools.partial(world.check, study, numbers(rows)), repeats=1)
        found[rows] = {"check": took}
    return found


def by_predictors(make):
    found = {}
    for predictors in (1, 3, 10, 30, 100):
        world = make()
        study = world.open(study_of(predictors, declared=True))
        took = [seconds(functools.partial(world.submit, study, i, numbers(1000, predictors, i))) for i in range(3)]
        found[predictors] = {"submit": min(took), "analyze": seconds(functools.partial(world.analyze, study))}
        found[predictors]["gas"] = max(world.analyze(study).gas["submit"])
    return found


def by_owners(make):
    found = {}
    for owners in (3, 10, 100, 1000):
        world, devices = make(owners=1, guardians=2), [Identity() for _ in range(owners - 1)]
        cards = [world.owners[0].card, *(each.card(f"Device {i}") for i, each in enumerate(devices))]
        settings = study_of(1, guardians=["unused"], quorum=3, deadline="1d")
        options = {"rpc": world.rpc, "contract": world.contract, "guardians": [each.card for each in world.guardians]}
        study = veilfit.open_study(settings, home=world.researcher, owners=cards, **options)
        sums = own_sums(world.check(study, numbers(40, 1)))
        replies = [make_submission(study, each, 1, NO_INPUT, sums) for each in devices]
        steps = {
            "submit": functools.partial(world.submit, study, 0, numbers(40, 1)),
            "relay": functools.partial(veilfit.relay, study, replies, home=world.researcher, rpc=world.rpc),
        }
        for i, home in enumerate(world.guardians):
            veilfit.trust(cards, home=home)
            steps["release" if i else "close"] = functools.partial(veilfit.release, study, home=home, rpc=world.rpc)
        found[owners] = {name: seconds(step) for name, step in steps.items()}
        found[owners]["analyze"] = seconds(functools.partial(world.analyze, study))
        gas = world.analyze(study).gas
        found[owners] |= {"gas": gas["submit"][0], "opening": gas["open"]}
    return found


def scaling():
    """Cost against rows, predictors and owners"""
    with chain() as make:
        rows, predictors, owners = by_rows(make), by_predictors(make), by_owners(make)
    plt.rcParams |= {"svg.hashsalt": "veilfit", "svg.fonttype": "none", "font.size": 9}
    figure, axes = plt.subplot_mosaic("abc;.de", figsize=(9, 5), layout="constrained")
    for place, found, across, keys, up in (
        ("a", rows, "Rows", ["check"], "Seconds"),
        ("b", predictors, "Predictors", ["submit", "analyze"], "Seconds"),
        ("c", owners, "Owners", ["submit", "relay", "release", "analyze"], "Seconds"),
        ("d", predictors, "Predictors", ["gas"], "Gas"),
        ("e", owners, "Owners", ["gas", "opening"], "Gas"),
    ):
        for key in keys:
            axes[place].loglog(
                list(found), [each[key] for each in found.values()], "o-", label=key.replace("gas", "per owner")
            )
        axes[place].set(xlabel=across, ylabel=up)
        axes[place].legend(frameon=False)
    figure.savefig(ROOT / "docs" / "images" / "scaling.png", dpi=100, metadata={"Software": None})

    def listed(heading, found, times, counts):
        lines = [
            [f"{size:,}", *(timed(each[key]) for key in times), *(f"{each[key]:,}" for key in counts)]
            for size, each in found.items()
        ]
        return table([heading, *(f"`{key}`" for key in times), *counts.values()], lines)

    return [
        "Through the API on Anvil, at 3072 bits. Rows: a frame of 10 predictors. Predictors: declared as ±1000 with 4 "
        "decimals, 1,000 rows at each of three owners. Owners: `y ~ x` with a quorum and two guardians; one owner "
        "submits for itself and the rest are relayed.",
        "![Time and gas against rows, predictors and owners, on logarithmic axes](images/scaling.png)",
        listed("Rows", rows, ["check"], {}),
        listed("Predictors", predictors, ["submit", "analyze"], {"gas": "Gas per owner"}),
        listed(
            "Owners",
            owners,
            ["submit", "relay", "release", "analyze"],
            {"gas": "Gas per owner", "opening": "Gas to open"},
        ),
    ]


def command_times(world: World, predictors, rows):
    folder, took = world.folder, {}

    def command(label, home, *arguments):
        took[label] = seconds(lambda: run("veilfit", *arguments, "--home", home, "--rpc", world.rpc))

    homes, researcher = [home.path for home in world.owners], world.researcher.path
    data, study = [folder / f"{i}.csv" for i in range(3)], folder / "study.json"
    for i, path in enumerate(data):
        numbers(rows, predictors, i).to_csv(path, index=False)
        (folder / f"{i}.card").write_text(world.owners[i].card.to_json())
    command("init", folder / "new", "init", "New", "-o", folder / "new.key")
    with mock.patch.dict(os.environ, VEILFIT_NEW_PASSPHRASE="open sesame"):
        command("passphrase", folder / "new", "passphrase")
    command("deploy", researcher, "deploy")
    command("draft", researcher, "draft", data[0], "--outcome", "y", "-o", folder / "study.toml")
    (folder / "study.toml").write_text((folder / "study.toml").read_text().replace("cards/*", "*"))
    command("open", researcher, "open", folder / "study.toml", "-o", study)
    command("trust", homes[0], "trust", study, "--code", files.load(veilfit.Study, study).roster_code)
    command("check", homes[0], "check", study, data[0], "--note", folder / "note.txt")
    replies = [folder / f"reply-{i}.json" for i in range(3)]
    for home, path, reply in zip(homes, data, replies, strict=True):
        command("submit -o, the screen", home, "submit", study, path, "--yes", "-o", reply)
    command("relay", researcher, "relay", study, *replies, "-o", folder / "round.json")
    command("status", researcher, "status", study)
    for home, path in zip(homes, data, strict=True):
        command("submit, the sums", home, "submit", study, path)
    command("history", homes[0], "history")
    command("analyze", researcher, "analyze", study)
    saved = ["--bundle", folder / "b.json", "--save", folder / "fit.json", "--ridge"]
    command("analyze again, with bundle and ridge", researcher, "analyze", study, *saved)
    paper = ["--report", folder / "r.html", "--word", folder / "r.docx", "--figures", folder / "figures"]
    command("analyze again, with report, Word and figures", researcher, "analyze", study, *paper)
    command("verify", researcher, "verify", folder / "b.json")
    command("predict", researcher, "predict", folder / "fit.json", data[0], "-o", folder / "predicted.csv")
    command("leave", homes[0], "leave", study, "--yes", "-o", folder / "leave.json")
    command("rehearse", researcher, "rehearse", folder / "study.toml", *data)
    return took


def commands():
    """Every command"""
    with chain() as make:
        small, large = command_times(make(), 3, 200), command_times(make(), 30, 200_000)
    return [
        "Whole processes on Anvil, one run each, for a drafted linear study with the screen and three owners. On small "
        "inputs most of the time is imports, above all web3's and matplotlib's.",
        table(
            ["Command", "3 predictors, 200 rows an owner", "30 predictors, 200,000 rows an owner"],
            [[name, timed(small[name]), timed(large[name])] for name in small],
        ),
    ]
