"""`analyze`: the totals of a finished study, and the fits that follow."""

from veilfit import files
from veilfit.party.home import Home, HomeLike
from veilfit.protocol.study import Study
from veilfit.protocol.transcript import Transcript
from veilfit.researcher.holdings import Holding
from veilfit.results.analysis import Analysis


def analyze(study: Study | files.PathLike, *, home: HomeLike = None, rpc: str | None = None) -> Analysis:
    """Each complete round is archived in the home, so only the first call needs the chain."""
    study, home = files.load(Study, study), Home.of(home)
    holding = Holding.load(home, study.id)
    transcript = Transcript(study, holding.key(home))
    posted = [each for archived in home.archived(study).values() for each in archived]
    transcript.replay([each.submission for each in posted])
    if not transcript.course.is_over:
        # web3 is slow to import, and an archived study does not need it.
        from veilfit.chain.board import Board
        from veilfit.chain.node import Node
        from veilfit.researcher.collecting import collect_round

        board = Board(Node(rpc), study)
        while not transcript.course.is_over:
            number = transcript.course.round
            collected = collect_round(board, transcript)
            home.archive(study, number, collected)
            posted += collected
    return Analysis(study, transcript.course, holding.opening, posted)
