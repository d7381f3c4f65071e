import base64
import hashlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from eth_account import Account
from support.world import described, line

import veilfit
from veilfit import Home, HomeError, PrivacyError
from veilfit.owner.session import Session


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
    assert sorted(type(each.exception()).__name__ for each in runs) == ["NoneType", "PrivacyError"]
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
