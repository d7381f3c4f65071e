import base64
import errno
import hashlib
import json
import os
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest
from eth_account import Account
from support.world import described, line

import veilfit
from veilfit import Home, HomeError, PrivacyError, files
from veilfit.chain.wallet import Wallet
from veilfit.owner.session import Session
from veilfit.party.home import ledger_uri


def test_keys_are_private_and_never_replaced(tmp_path):
    home = Home(tmp_path / "home")
    card = veilfit.init("St Mary", home=home, output=tmp_path / "st-mary.card")
    assert {path.name: path.stat().st_mode & 0o777 for path in home.path.iterdir()} == {
        "keys.json": 0o600,
        "ledger.db": 0o600,
    }
    assert home.path.stat().st_mode & 0o777 == 0o700
    assert veilfit.init("St Mary", home=home.path, output=tmp_path / "st-mary.card") == card
    with pytest.raises(HomeError, match="already holds St Mary"):
        veilfit.init("Another", home=home.path)
    with pytest.raises(HomeError, match="exists already"):
        veilfit.init("St Mary", home=tmp_path / "second", output=tmp_path / "st-mary.card")
    with pytest.raises(HomeError, match="a home is a folder"):
        veilfit.init("St Mary", home=tmp_path / "st-mary.card")
    assert repr(home.identity) == "Identity()"


def test_a_passphrase_protects_the_keys(tmp_path, monkeypatch):
    card = veilfit.init("A", home=tmp_path, passphrase="correct horse")
    identity = Home(tmp_path, "correct horse").identity
    assert identity.address == card.address == Home(tmp_path).card.address
    assert identity.account_key not in base64.b64decode(json.loads((tmp_path / "keys.json").read_text())["secret"])
    for passphrase, cause in (("wrong", "passphrase is wrong"), (None, "VEILFIT_PASSPHRASE")):
        with pytest.raises(HomeError, match=cause):
            _ = Home(tmp_path, passphrase).identity
    monkeypatch.setenv("VEILFIT_PASSPHRASE", "correct horse")
    assert Home(tmp_path).identity == identity


def test_a_studys_key_is_not_stored_in_the_clear(world):
    prime = world.key(world.draw_up()).prime
    assert base64.b64encode(prime)[:40] not in (world.researcher.path / "ledger.db").read_bytes()


def test_an_account_comes_from_a_standard_keystore(tmp_path):
    account, keystore = Account.create(), tmp_path / "keystore.json"
    keystore.write_text(json.dumps(account.encrypt("secret", iterations=2)))
    with pytest.raises(HomeError, match="password is wrong"):
        veilfit.init("A", home=tmp_path / "a", keystore=keystore, keystore_password="guess")
    assert (
        veilfit.init("A", home=tmp_path / "a", keystore=keystore, keystore_password="secret").address == account.address
    )


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
def test_a_lost_ledger_stops_the_party(world, content):
    study, ledger = world.draw_up(), world.owners[0].path / "ledger.db"
    ledger.unlink() if content is None else ledger.write_bytes(content)
    with pytest.raises(HomeError, match="backup"):
        world.reply(study, 0, line())


def test_a_failed_write_to_a_sound_ledger_does_not_advise_a_backup(world):
    home = world.owners[0]
    # SQLite cannot make its journal, as in a folder that is read-only.
    (home.path / "ledger.db-journal").symlink_to(home.path / "absent" / "journal")
    with pytest.raises(HomeError, match="Keep this ledger") as caught:
        home.note("topic", "key", 1)
    assert "backup" not in str(caught.value).replace(str(home.path), "")
    (home.path / "ledger.db-journal").unlink()
    home.note("topic", "key", 1)


def test_a_share_that_has_gone_is_not_a_lost_ledger(world):
    home = world.owners[0]
    home.path.rename(home.path.with_name("unmounted"))
    with pytest.raises(HomeError, match="Keep this ledger"):
        home.note("topic", "key", 1)


@pytest.mark.parametrize("path", [r"\\server\share\St Mary #1?\ledger.db", r"C:\Users\José 100%\ledger.db"])
def test_sqlite_is_given_a_windows_path_unchanged(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    # Here the whole path is one file's name.
    Path(path).touch()
    with closing(sqlite3.connect(ledger_uri(PureWindowsPath(path)), uri=True)) as database:
        assert Path(database.execute("PRAGMA database_list").fetchone()[2]).name == path


def test_the_ledger_syncs_past_a_macs_drive_cache(world):
    with world.owners[0]._connection() as database:
        assert database.execute("PRAGMA fullfsync").fetchone() == (1,)


@pytest.mark.parametrize("refusal", [errno.EPERM, errno.EOPNOTSUPP], ids=["FAT", "SMB"])
def test_secrets_need_no_hard_links(tmp_path, monkeypatch, refusal):
    writers = threading.Barrier(4, timeout=60)

    def link(*paths):
        if threading.current_thread() is not threading.main_thread():
            writers.wait()
        raise OSError(refusal, os.strerror(refusal))

    monkeypatch.setattr(os, "link", link)
    assert veilfit.init("A", home=tmp_path / "home") == Home(tmp_path / "home").card
    with ThreadPoolExecutor(4) as pool:
        writes = {text: pool.submit(files.write_secret, tmp_path / "secret", text) for text in "abcd"}
    assert [text for text, write in writes.items() if not write.exception()] == [(tmp_path / "secret").read_text()]
    assert (tmp_path / "secret").stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "secret"]


def test_submit_with_a_record_can_be_run_again(online, tmp_path, monkeypatch):
    study, record = online.open(), tmp_path / "consent.txt"

    def lack_ether(*arguments):
        raise veilfit.ChainError("no ether")

    with monkeypatch.context() as patch:
        patch.setattr(Wallet, "require_funds", lack_ether)
        with pytest.raises(veilfit.ChainError, match="no ether"):
            online.submit(study, 0, line(), record=record)
    # By the second run the time and the fee have moved.
    record.write_text(first := record.read_text().replace(" at 20", " at 19", 1).replace("ETH", "ether"))
    for owner, rows in ((0, line(rows=31)), (1, line())):
        with pytest.raises(HomeError, match="not the record of this consent"):
            online.submit(study, owner, rows, record=record)
    assert [len(online.submit(study, 0, line(), record=record).transactions) for _ in range(2)] == [1, 0]
    assert record.read_text() == first


def test_a_home_from_an_old_backup_does_not_sign_again(online, tmp_path):
    study = online.open()
    backup = shutil.copytree(online.owners[0].path, tmp_path / "backup")
    online.submit(study, 0, line())
    with pytest.raises(PrivacyError, match="old copy"):
        veilfit.submit(study, line(1), consent=True, home=backup, rpc=online.rpc)


@pytest.mark.parametrize("same_study", [True, False])
def test_of_two_commands_at_once_only_one_signs(world, same_study):
    first = world.draw_up()
    both_checked = threading.Barrier(2, timeout=60)

    def run(study, data):
        session = Session(veilfit.check(study, data, home=world.owners[0].path))
        session.consent()
        both_checked.wait()
        return session.message()

    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(run, first, line()), pool.submit(run, first if same_study else world.draw_up(), line()[1:])]
    assert sorted(type(ended.exception()).__name__ for ended in runs) == ["NoneType", "PrivacyError"]
    assert len(veilfit.history(home=world.owners[0])) == 1


def test_consent_shows_what_matters_and_can_be_kept(make_world, anvil, tmp_path):
    world = make_world(*anvil, owners=4)
    veilfit.trust([world.owners[3].card], home=world.owners[0], remove=True)
    study, path = world.open(described(columns={"x": {"unit": "mm"}})), tmp_path / "rows.csv"
    line().to_csv(path)
    for refusal in (False, lambda consent: False, "no"):
        with pytest.raises(PrivacyError, match="Consent was not given"):
            world.submit(study, 0, path, consent=refusal, record=tmp_path / "record.txt")
    assert veilfit.history(home=world.owners[0]) == []

    world.submit(study, 0, path, record=tmp_path / "record.txt")
    assert (tmp_path / "record.txt").stat().st_mode & 0o777 == 0o600
    record = (tmp_path / "record.txt").read_text()
    for expected in (
        f"[pinned] {world.researcher.card.address} Researcher",
        f"[NOT PINNED] {world.owners[3].card.address} Owner 3",
        "y, x (mm)",
        "Totals over all 4 owners",
        "Permanently public",
        "needs all of: Owner 1, Owner 2.",
        "ETH",
        hashlib.sha256(path.read_bytes()).hexdigest(),
    ):
        assert expected in record
    assert len(record.splitlines()) <= 60
