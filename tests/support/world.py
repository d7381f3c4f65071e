"""Parties in homes of their own, with a chain or without one."""

import functools
import time

import numpy as np
import pandas as pd

import veilfit
from veilfit import files
from veilfit.owner.participant import Participant
from veilfit.party.setup import card_file_name
from veilfit.protocol.paillier import PrivateKey
from veilfit.protocol.provenance import Posted
from veilfit.protocol.study import StudyDefinition
from veilfit.protocol.transcript import Transcript
from veilfit.researcher.opened_study import OpenedStudy
from veilfit.researcher.study_file import StudyFile


@functools.cache
def paillier_key(bits=2048):
    return PrivateKey.generate(bits)


def described(formula="y ~ x", family="gaussian", **settings):
    models = {"main": {"formula": formula, "family": family}}
    return {"title": "A study", "key_bits": 2048, "models": models} | settings


def line(seed=0, rows=30):
    rng = np.random.default_rng(seed)
    x = rng.normal(10, 3, rows).round(2)
    return pd.DataFrame({"x": x, "y": (1 + 2 * x + rng.normal(size=rows)).round(3)})


def split(frame, owners=3):
    return [frame.iloc[i::owners] for i in range(owners)]


def polyfit(frames):
    pooled = pd.concat(frames)
    return list(np.polyfit(pooled.x, pooled.y, 1)[::-1])


class World:
    def __init__(self, folder, rpc=None, contract=None, owners=3, guardians=0):
        self.folder, self.rpc, self.contract = folder, rpc, contract
        self.researcher = self.party("Researcher")
        self.owners = [self.party(f"Owner {i}") for i in range(owners)]
        self.guardians = [self.party(f"Guardian {i}") for i in range(guardians)]
        everyone = [self.researcher, *self.owners, *self.guardians]
        for home in everyone:
            veilfit.trust([each.card for each in everyone], home=home)
        self._drawn = 0

    def party(self, name):
        home = veilfit.Home(self.folder / card_file_name(name).stem)
        veilfit.init(name, home=home)
        return home

    def open(self, settings=None, owners=None, output=None):
        return veilfit.open_study(
            settings or described(),
            output,
            home=self.researcher,
            rpc=self.rpc,
            contract=self.contract,
            owners=[home.card for home in owners or self.owners],
            guardians=[home.card for home in self.guardians],
        )

    def draw_up(self, settings=None, owners=None, **overrides):
        """A signed study that is on no chain."""
        study_file, cards = StudyFile.load(settings or described()), [home.card for home in owners or self.owners]
        key = paillier_key(study_file.settings.key_bits)
        self._drawn += 1
        fields = {
            "title": study_file.settings.title,
            "spec": study_file.spec,
            "researcher": self.researcher.card,
            "owners": cards,
            "modulus": key.public.n.to_bytes(key.public.width // 2),
            "chain_id": 1,
            "contract": "0x" + "11" * 20,
            "first_block": self._drawn,
            "sealed_keys": [card.seal(key.prime) for card in cards if study_file.spec.has_rounds],
        }
        if quorum := study_file.settings.quorum:
            guardians = [home.card for home in self.guardians]
            fields |= {"guardians": guardians, "quorum": quorum, "deadline": int(time.time()) + 3600}
        study = veilfit.Study.signed(
            files.validated(StudyDefinition, fields | overrides, "study"), self.researcher.identity
        )
        OpenedStudy(study=study, sealed_key=self.researcher.card.seal(key.prime)).save(self.researcher)
        return study

    def key(self, study):
        return OpenedStudy.load(self.researcher, study.id).key(self.researcher)

    def submit(self, study, index, data, **options):
        options = {"consent": True, "rpc": self.rpc} | options
        return veilfit.submit(study, data, home=self.owners[index], **options)

    def reply(self, study, index, data, **options):
        """Submits offline."""
        self._drawn += 1
        return self.submit(study, index, data, output=self.folder / f"reply-{self._drawn}.json", **options).reply

    def check(self, study, data, index=0, **options):
        return veilfit.check(study, data, home=self.owners[index], **options)

    def analyze(self, study):
        return veilfit.analyze(study, home=self.researcher, rpc=self.rpc)

    def participants(self, study, data, enforce=True, **options):
        found = []
        for index, rows in enumerate(data):
            review = self.check(study, rows, index, **options)
            found.append(Participant(review) if enforce else Participant(review, lambda findings, policy: None))
            found[-1].obtain_consent(True, "", None)
        return found

    def run(self, study, data, enforce=False, **options):
        """The whole protocol but the contract. The researcher's home archives it."""
        participants, transcript = (
            self.participants(study, data, enforce, **options),
            Transcript(study, self.key(study)),
        )
        while not transcript.course.is_over:
            posted = [Posted(submission=each.submission()) for each in participants]
            self.researcher.archive(study, transcript.course.round, posted)
            transcript.advance([each.submission for each in posted])
            for each in participants if study.terms.spec.has_rounds else ():
                each.learn(posted)
        return self.analyze(study)
