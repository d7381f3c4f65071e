"""Each kind of study, and each front end, from a small site to ten times a large one."""

import functools
import time

from measure import cost, scratch, seconds, table, timed
from registry import FEATURES, admissions
from support.visitor import Visitor
from support.world import MemoryChannel, World, repeated_work_shared

from veilfit import files
from veilfit.owner.session import Done, advance
from veilfit.page.server import serving
from veilfit.protocol.submission import RoundFile, Submission

SIZES = (500, 50_000, 500_000)
_OWNERS = 4
_PAPER = next(label for label in FEATURES if label.startswith("A paper"))


class Visits:
    """A study in which the first owner is timed, and three of 400 rows answer beside it."""

    def __init__(self, folder, settings):
        self.folder, self.world = folder, World(folder, owners=_OWNERS)
        self.study, self.home = self.world.draw_up(settings), self.world.owners[0].path
        (folder / "study.json").write_text(self.study.to_json())

    def run(self, reply):
        """`reply` takes the last round's file, if any, and gives the first owner's answer."""
        channel, after = MemoryChannel(_OWNERS), None
        others = self.world.sessions(self.study, [admissions(400, seed) for seed in range(_OWNERS)])[1:]
        while True:
            with repeated_work_shared():
                steps = [advance(session, channel) for session in others]
            number = len(channel.rounds)
            if len(channel.rounds[number]) == _OWNERS and isinstance(steps[0], Done):
                return number
            channel.send(reply(after))
            after = self.folder / f"round-{number}.json"
            after.write_text(RoundFile(submissions=[post.submission for post in channel.rounds[number]]).to_json())
            self.world.researcher.archive(self.study, number, channel.rounds[number])

    def through_the_api(self, path):
        """Seconds in all, for an owner who stays connected and so reads its file once."""
        started = time.perf_counter()
        (session,) = self.world.sessions(self.study, [path])
        took, channel = [time.perf_counter() - started], MemoryChannel(_OWNERS)

        def reply(after):
            if after:
                channel.rounds[session.state.round] = self.world.researcher.archived(self.study)[session.state.round]
            took.append(seconds(lambda: advance(session, channel)))
            return channel.rounds[session.state.round][0].submission

        return self.run(reply), sum(took)

    def through_the_cli(self, path):
        """The seconds and the megabytes of the costliest visit."""
        costs = []

        def reply(after):
            output, options = self.folder / f"reply-{len(costs)}.json", ["--after", after] if after else ["--yes"]
            command = ["veilfit", "submit", self.folder / "study.json", path, "--home", self.home, "-o", output]
            costs.append(cost(*command, *options))
            return files.load(Submission, output)

        self.run(reply)
        return map(max, zip(*costs, strict=True))

    def through_the_page(self, path):
        """The seconds that each screen takes."""
        took, rounds = {}, []
        with serving(home=self.home) as page:
            visitor = Visitor(page, self.folder)
            took["Opening the study"] = seconds(lambda: visitor.open(self.study))
            took["Columns"] = seconds(lambda: visitor.post("files", path=path))
            took["Codes"] = seconds(lambda: visitor.get("codes"))
            took["Check"] = seconds(lambda: visitor.get("check"))
            took["Consent"] = seconds(lambda: visitor.get("consent?route=offline"))

            def reply(after):
                step = functools.partial(visitor.post, "resume", route="offline", has_round_file="yes", path=after)
                rounds.append(seconds(step if after else lambda: visitor.answer("consent?route=offline", agree="yes")))
                return Submission.from_json(visitor.get(f"message/{len(rounds)}"))

            self.run(reply)
        return took | {"The first reply": rounds[0], "The slowest later reply": max(rounds[1:])}


def site_files(folder):
    paths = [folder / f"{rows}.csv" for rows in SIZES]
    for rows, path in zip(SIZES, paths, strict=True):
        admissions(rows, 9).to_csv(path, index=False)
    return paths


def features():
    """Each kind of study"""
    rows = []
    with scratch() as folder:
        paths = site_files(folder)
        Visits(folder / "warm-up", FEATURES[_PAPER]).through_the_api(paths[0])
        for position, (label, settings) in enumerate(FEATURES.items()):
            studies = [Visits(folder / f"{position}-{run}", settings) for run in range(2 * len(SIZES))]
            api = [study.through_the_api(path) for study, path in zip(studies, paths, strict=False)]
            cli = [[*study.through_the_cli(path)] for study, path in zip(studies[len(SIZES) :], paths, strict=True)]
            report = ["--home", studies[1].world.researcher.path, "--report", studies[1].folder / "report.html"]
            rows.append(
                [
                    label,
                    max(rounds for rounds, _ in api),
                    ", ".join(f"{took:.2f}" for _, took in api),
                    ", ".join(f"{took:.2f}" for took, _ in cli),
                    ", ".join(f"{peak:.0f}" for _, peak in cli),
                    f"{cost('veilfit', 'analyze', studies[1].folder / 'study.json', *report)[0]:.2f}",
                ]
            )
    return [
        f"One owner's cost with {SIZES[0]:,}, {SIZES[1]:,} and {SIZES[2]:,} rows, in seconds, from one run each. The "
        "file is a made-up registry of 15 columns, with dates, categories and gaps (`benchmarks/registry.py`), and the "
        "rules are the default ones. Through the API the owner stays connected, so the time is for all rounds, less "
        "the chain. On the command line it is offline, and reads its file at each visit. The last column is the "
        "researcher's whole `analyze --report` process.",
        table(["Study", "Rounds", "API, all rounds", "CLI, slowest visit", "Its peak MB", "Report"], rows),
    ]


def page():
    """The owner's page"""
    with scratch() as folder:
        paths = site_files(folder)
        runs = [
            Visits(folder / str(run), FEATURES[_PAPER]).through_the_page(path)
            for run, path in enumerate([paths[0], *paths])
        ][1:]
    return [
        "From the request to the finished screen, over HTTP, for an offline owner in the study of a whole paper above.",
        table(
            ["Screen", *(f"{rows:,} rows" for rows in SIZES)],
            [[screen, *(timed(run[screen]) for run in runs)] for screen in runs[0]],
        ),
    ]
