import os
from pathlib import Path

import pytest

import veilfit


def test_a_passphrase_is_added_then_changed(tmp_path):
    veilfit.init("St Mary", home=tmp_path)
    identity, secret = veilfit.Home(tmp_path).identity, veilfit.Home(tmp_path).secret()
    (tmp_path / ".draft").write_bytes((tmp_path / "keys.json").read_bytes())
    (tmp_path / ".other").write_text("kept")
    with pytest.raises(veilfit.HomeError, match="empty"):
        veilfit.set_passphrase("", home=tmp_path)
    veilfit.set_passphrase("first", home=tmp_path)
    with pytest.raises(veilfit.HomeError, match="need a passphrase"):
        veilfit.set_passphrase("second", home=tmp_path)
    veilfit.set_passphrase("second", home=veilfit.Home(tmp_path, "first"))
    with pytest.raises(veilfit.HomeError, match="wrong"):
        veilfit.set_passphrase("third", home=veilfit.Home(tmp_path, "first"))
    home = veilfit.Home(tmp_path, "second")
    assert (home.identity, home.secret()) == (identity, secret)
    assert {path.name for path in tmp_path.iterdir()} == {".other", "keys.json", "ledger.db"}
    assert (tmp_path / "keys.json").stat().st_mode & 0o777 == 0o600


def test_the_keys_on_disk_are_whole_at_every_step(tmp_path, monkeypatch):
    veilfit.init("St Mary", home=tmp_path)
    keys = tmp_path / "keys.json"
    before, seen = keys.read_bytes(), []

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(*given):
            seen.append(keys.read_bytes())
            return original(*given)

        monkeypatch.setattr(owner, name, watched)

    watch(os, "fsync")
    watch(Path, "replace")
    veilfit.set_passphrase("new", home=tmp_path)
    assert seen == [before, before, keys.read_bytes()]
