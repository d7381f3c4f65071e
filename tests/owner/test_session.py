import pytest
from support.world import described, line

from veilfit import PrivacyError, history
from veilfit.owner.session import Done, NeedsConsent, Refused, Send, Session, Wait
from veilfit.protocol.provenance import Posted


def test_a_session_names_each_step_and_never_blocks(world):
    study = world.draw_up(described(robust=True))
    sessions = [Session(world.check(study, line(i), i)) for i in range(3)]
    assert sessions[0].step == NeedsConsent()
    with pytest.raises(PrivacyError, match="Consent was not given"):
        sessions[0].message()
    assert history(home=world.owners[0]) == []

    for session in sessions:
        session.consent()
    last = study.outline.schedule.rounds
    for number in range(1, last + 1):
        assert sessions[0].step == Send(number)
        posted = [Posted(submission=session.message()) for session in sessions]
        for session in sessions:
            session.mark_sent()
            if number < last:
                assert session.step == Wait(number)
                session.receive(posted)
    assert sessions[0].step == Done(last)
    assert Session(world.check(study, line(0))).step == Send(1)


def test_a_refused_session_signs_nothing(world):
    session = Session(world.check(world.draw_up(), line(rows=5)))
    session.consent()
    assert isinstance(session.step, Refused)
    with pytest.raises(PrivacyError, match="min-rows"):
        session.message()
