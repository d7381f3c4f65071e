"""Parties in homes of their own, with a chain or without one."""

import collections
import contextlib
import functools
import time
from fractions import Fraction
from unittest import mock

import numpy as np
import pandas as pd

import veilfit
from veilfit import files
from veilfit.owner.session import Done, Session, advance
from veilfit.party.setup import card_file_name
from veilfit.protocol.paillier import PrivateKey, PublicKey
from veilfit.protocol.provenance import Posted
from veilfit.protocol.study import StudyDefinition
from veilfit.protocol.submission import Submission
from veilfit.researcher.opened_study import OpenedStudy
from veilfit.researcher.study_file import StudyFile
from veilfit.schedule import Part
from veilfit.stats.statistics.moments import Moments
from veilfit.stats.sums.pooled import Product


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


def own_sums(review):
    """What a site would send in the round of moments, with no safeguard."""
    moments = review.schedule.cohorts[0].moments
    return {Part(moments.name, key): value for key, value in moments.sums_of(review.scan.site_moments()).items()}


def products(sums):
    return {Part(Moments.id, Product(monomial)): Fraction(value) for monomial, value in sums.items()}


def split(frame, owners=3):
    return [frame.iloc[i::owners] for i in range(owners)]


def polyfit(frames):
    pooled = pd.concat(frames)
    return list(np.polyfit(pooled.x, pooled.y, 1)[::-1])


@functools.cache
def _blinding(n):
    return PublicKey(n).split(_encrypt(PublicKey(n), [0]))[0]


_encrypt, _check = PublicKey.encrypt, Submission.check


@contextlib.contextmanager
def repeated_work_shared():
    """Owners in one process check and decrypt each total once between them, and reuse one blinding factor."""
    checked = set()

    def encrypt(key, plaintexts, blindings=None):
        return key.join((1 + plaintext * key.n) * _blinding(key.n) % key.n**2 for plaintext in plaintexts)

    def check(submission, study):
        if submission not in checked:
            _check(submission, study)
            checked.add(submission)

    with (
        mock.patch.object(PublicKey, "encrypt", encrypt),
        mock.patch.object(PrivateKey, "blindings", lambda key, count: None),
        mock.patch.object(PublicKey, "multiply", _once(PublicKey.multiply)),
        mock.patch.object(PrivateKey, "decrypt", functools.cache(PrivateKey.decrypt)),
        mock.patch.object(PrivateKey, "__post_init__", functools.cache(PrivateKey.__post_init__)),
        mock.patch.object(Submission, "check", check),
    ):
        yield


def _once(multiply):
    cached = functools.cache(multiply)
    return lambda key, submissions: cached(key, tuple(submissions))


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

    def sessions(self, study, data, enforce=True, **options):
        reviews = [self.check(study, rows, index, **options) for index, rows in enumerate(data)]
        sessions = [Session(review) if enforce else Session(review, lambda *_: None) for review in reviews]
        for session in sessions:
            session.consent()
        return sessions

    def run(self, study, data, enforce=False, **options):
        """The whole protocol but the contract. The researcher's home archives it."""
        sessions, channel = self.sessions(study, data, enforce, **options), MemoryChannel(len(data))
        with repeated_work_shared():
            while not all([isinstance(advance(session, channel), Done) for session in sessions]):  # noqa: C419
                pass
            for number, posted in channel.rounds.items():
                self.researcher.archive(study, number, posted)
            return self.analyze(study)


class MemoryChannel:
    def __init__(self, owners):
        self.owners, self.rounds = owners, collections.defaultdict(list)

    def prepare(self, round_number):
        pass

    def send(self, submission):
        self.rounds[submission.round].append(Posted(submission=submission))

    def collect(self, round_number):
        return self.rounds[round_number] if len(self.rounds[round_number]) == self.owners else None
