"""`analyze`: the totals of a finished study, and the fits that follow."""

from veilfit import files
from veilfit.party.decrypted import remembering_transcript
from veilfit.party.home import Home, HomeLike
from veilfit.protocol.study import Study
from veilfit.researcher.opened_study import OpenedStudy
from veilfit.results.analysis import Analysis


def analyze(study: Study | files.PathLike, *, home: HomeLike = None, rpc: str | None = None) -> Analysis:
    """Each complete round is archived in the home, so only the first call needs the chain."""
    study, home = files.load(Study, study), Home.of(home)
    opened = OpenedStudy.load(home, study.id)
    transcript = remembering_transcript(study, opened.key(home), home)
    posted = [each for archived in home.archived(study).values() for each in archived]
    transcript.replay([each.submission for each in posted])
    if not transcript.state.is_over:
        # web3 is slow to import, and an archived study does not need it.
        from veilfit.chain.node import Node
        from veilfit.chain.study_contract import StudyContract
        from veilfit.researcher.collecting import collect_round

        on_chain = StudyContract(Node(rpc), study)
        while not transcript.state.is_over:
            number = transcript.state.round
            collected = collect_round(on_chain, transcript)
            home.archive(study, number, collected)
            posted += collected
    return Analysis(study, transcript.state, opened.opening, posted)
