"""Random sequences of calls on two studies at once, against a model of what the contract should allow."""

import math

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.raw import RELEASE, ZERO, Raw, RawStudy
from web3.exceptions import ContractCustomError

OWNERS = st.integers(0, 3)
NUMBERS = st.integers(1, 2**4000)


def succeeds(step, *arguments, **options):
    try:
        step(*arguments, **options)
    except ContractCustomError:
        return False
    return True


def test_the_contract_follows_its_model(anvil):
    raw, closes = Raw(*anvil), []

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.fleet = RawStudy(raw, owners=4, guardians=1).open()
            self.rounds = RawStudy(raw, roster=self.fleet.page[0], rounds=2, sizes=[1, 1, 0]).open()
            self.sent, self.declined, self.stepped = {}, set(), set()
            self.is_late, self.closed, self.is_released = False, None, False

        @initialize(count=st.sampled_from([4, 3, 2, 0]))
        def begin(self, count):
            self.submit(range(count), 7)

        @rule(owners=st.lists(OWNERS, min_size=1, max_size=4), number=NUMBERS)
        def submit(self, owners, number):
            for owner in owners:
                allowed = owner not in self.sent and owner not in self.declined and not self.is_late
                assert succeeds(self.fleet.submit, self.fleet.owners[owner], (number + owner,)) == allowed
                if allowed:
                    self.sent[owner] = number + owner

        @rule(owner=OWNERS, number=st.integers(1, 3))
        def step(self, owner, number):
            allowed = (
                number <= 2 and (owner, number) not in self.stepped and (number == 1 or (owner, 1) in self.stepped)
            )
            assert succeeds(self.rounds.submit, self.fleet.owners[owner], round=number) == allowed
            if allowed:
                self.stepped.add((owner, number))

        @rule(owner=OWNERS)
        def decline(self, owner):
            allowed = owner not in self.sent and owner not in self.declined
            assert succeeds(self.fleet.decline, self.fleet.owners[owner]) == allowed
            if allowed:
                self.declined.add(owner)

        @precondition(lambda self: len(self.sent) > 1)
        @rule()
        def pass_the_deadline(self):
            raw.skip(2000)
            self.is_late = True

        @rule(claimed=st.none() | st.sets(OWNERS))
        def close(self, claimed):
            claimed = set(self.sent) if claimed is None else claimed
            is_due = self.is_late or len(self.sent) + len(self.declined) == 4
            allowed = is_due and len(self.sent) >= 3 and claimed == set(self.sent) and not self.closed
            assert succeeds(self.fleet.close, [self.fleet.owners[i] for i in sorted(claimed)]) == allowed
            if allowed:
                self.closed = raw.call.closedSet(self.fleet.id).call()
                closes.append(self.closed)

        @rule(is_right=st.booleans())
        def release(self, is_right):
            named = self.closed if is_right and self.closed else b"\1" * 32
            allowed = named == self.closed and not self.is_released
            assert succeeds(self.fleet.submit, self.fleet.guardians[0], round=RELEASE, input=named) == allowed
            self.is_released |= allowed

        @invariant()
        def the_product_is_of_the_first_submissions_and_the_set_never_changes(self):
            assert raw.call.states(self.fleet.id).call()[5] == len(self.sent)
            assert raw.call.closedSet(self.fleet.id).call() == (self.closed or ZERO)
            if order := sorted(self.sent):
                product = self.fleet.aggregate([self.fleet.owners[i] for i in order], [(self.sent[i],) for i in order])
                assert product == [math.prod(self.sent.values()) % self.fleet.n**2]

    run_state_machine_as_test(Machine, settings=settings(max_examples=25, stateful_step_count=25))
    assert closes, "no sequence reached a close"
