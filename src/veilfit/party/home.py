"""A party's home: its keys, and one SQLite file for all that it must remember."""

import json
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from veilfit import files
from veilfit.errors import HomeError, StudyError
from veilfit.party.keyfile import KeyFile
from veilfit.protocol.formats import parse_json, plain
from veilfit.protocol.identity import Card, Identity
from veilfit.protocol.provenance import Posted
from veilfit.protocol.study import Study

Passphrase = str | Callable[[], str] | None

_SCHEMA = "CREATE TABLE IF NOT EXISTS notes (topic TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (topic, key))"
_BUSY_SECONDS = 120
LEDGER_VERSION = 1
_RESTORE = "Without it veilfit cannot tell what has left this site. Restore the home from its backup."
_KEEP = (
    "Check the disk's space, the folder's permissions and any other running veilfit, then run the command again. "
    "Keep this ledger: an older copy would not know what has left this site."
)


def ledger_uri(path: PurePath) -> str:
    """Separators are escaped too, since SQLite refuses the host in a share's file://server/… form."""
    # mode=rw: a lost ledger must stop the party, not come back empty.
    return f"file:{quote(os.fsencode(path), safe='')}?mode=rw"


class Home:
    def __init__(self, path: files.PathLike | None = None, passphrase: Passphrase = None) -> None:
        """The path defaults to VEILFIT_HOME, then ~/.veilfit; the passphrase to VEILFIT_PASSPHRASE."""
        given = Path(path or os.environ.get("VEILFIT_HOME") or "~/.veilfit")
        try:
            self.path = given.expanduser()
        except RuntimeError:
            raise HomeError(f"Cannot tell which folder {given} is. Give its full path with --home.") from None
        self._passphrase = passphrase
        self._keys, self._ledger = self.path / "keys.json", self.path / "ledger.db"
        self._held: sqlite3.Connection | None = None

    @classmethod
    def of(cls, home: "HomeLike") -> "Home":
        return home if isinstance(home, Home) else cls(home)

    @property
    def exists(self) -> bool:
        try:
            return self._keys.exists()
        except OSError as error:
            raise HomeError(f"Cannot read {self.path}: {error.strerror}. Check its permissions, or --home.") from None

    def create(self, key_file: KeyFile) -> None:
        if self.path.is_file():
            raise HomeError(f"{self.path} is a file, and a home is a folder. Check --home.")
        # The keys come last: until they exist there is no party, and `init` can be run again.
        with files.writing(self.path):
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._ledger.touch(mode=0o600)
        with self._connection(is_new=True) as database:
            database.execute(_SCHEMA)
            database.execute(f"PRAGMA user_version = {LEDGER_VERSION}")
        files.write_secret(self._keys, key_file.to_json())

    def protect(self, passphrase: str) -> None:
        key_file = KeyFile.of(self.identity, self.card, passphrase)
        with self.exclusively():
            files.write_secret(self._keys, key_file.to_json(), replace=True)
            self._key_file, self._passphrase = key_file, passphrase
            # A killed command can leave a draft of the keys, under another passphrase or none.
            for draft in filter(Path.is_file, self.path.glob(".*")):
                with suppress(StudyError, OSError):
                    if files.load(KeyFile, draft).card == self.card:
                        draft.unlink()

    @cached_property
    def _key_file(self) -> KeyFile:
        if not self.exists:
            raise HomeError(f'{self.path} holds no party. Run `veilfit init "Your name"`, or check --home.')
        return files.load(KeyFile, self._keys)

    @property
    def card(self) -> Card:
        return self._key_file.card

    @property
    def is_protected(self) -> bool:
        return self._key_file.salt is not None

    @cached_property
    def identity(self) -> Identity:
        if not self.is_protected:
            return self._key_file.unlock("")
        source = self._passphrase if isinstance(self._passphrase, str) else os.environ.get("VEILFIT_PASSPHRASE")
        passphrase = source or (self._passphrase() if callable(self._passphrase) else None)
        if not passphrase:
            raise HomeError(f"The keys in {self.path} need a passphrase. Use a terminal, or set VEILFIT_PASSPHRASE.")
        return self._key_file.unlock(passphrase)

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Reads and writes inside are one durable step, and other commands wait for it."""
        with self._connection() as database:
            database.execute("BEGIN IMMEDIATE")
            self._held = database
            try:
                yield
            finally:
                self._held = None
            database.execute("COMMIT")

    def recall(self, topic: str, key: str) -> Any:
        with self._connection() as database:
            row = database.execute("SELECT value FROM notes WHERE topic = ? AND key = ?", (topic, key)).fetchone()
        return self._parsed(row[0]) if row else None

    def recall_all(self, topic: str) -> dict[str, Any]:
        """Oldest first."""
        with self._connection() as database:
            rows = database.execute("SELECT key, value FROM notes WHERE topic = ? ORDER BY rowid", (topic,))
            return {key: self._parsed(value) for key, value in rows}

    def note(self, topic: str, key: str, value: Any) -> None:
        """None forgets the key."""
        with self._connection() as database:
            if value is None:
                database.execute("DELETE FROM notes WHERE topic = ? AND key = ?", (topic, key))
            else:
                database.execute("REPLACE INTO notes VALUES (?, ?, ?)", (topic, key, json.dumps(value)))

    def secret(self) -> bytes:
        """Keys the fingerprints of this home's data, and the noise that hides its rows. It is made on first use."""
        if not self.recall("secret", "data"):
            with self.exclusively():
                self.note("secret", "data", self.recall("secret", "data") or secrets.token_hex(32))
        return bytes.fromhex(self.recall("secret", "data"))

    def pinned(self, cards: Sequence[Card]) -> list[Card]:
        pins = self.recall_all("pin")
        return [card for card in cards if pins.get(card.address) == plain(card)]

    def archive(self, study: Study, round_number: int, posted: Sequence[Posted]) -> None:
        """Keeps a whole round, since nodes may prune their logs."""
        self.note(f"archive/{study.id}", str(round_number), [plain(post) for post in posted])

    def archived(self, study: Study) -> dict[int, list[Posted]]:
        rounds = self.recall_all(f"archive/{study.id}")
        return {int(number): [Posted.model_validate(post) for post in posted] for number, posted in rounds.items()}

    def _parsed(self, note: str) -> Any:
        try:
            return parse_json(note)
        except ValueError:
            raise HomeError(f"{self._ledger} is damaged. {_RESTORE}") from None

    @contextmanager
    def _connection(self, is_new: bool = False) -> Iterator[sqlite3.Connection]:
        if self._held:
            yield self._held
            return
        if not is_new:
            _ = self._key_file
        uri = ledger_uri(self._ledger.absolute())
        try:
            with closing(sqlite3.connect(uri, _BUSY_SECONDS, isolation_level=None, uri=True)) as database:
                database.execute("PRAGMA synchronous = EXTRA")
                # On macOS a plain fsync stops at the drive's cache.
                database.execute("PRAGMA fullfsync = ON")
                version = database.execute("PRAGMA user_version").fetchone()[0]
                if version > LEDGER_VERSION:
                    raise HomeError(f"{self._ledger} was written by a later veilfit. Upgrade veilfit.")
                if version == 0 and not is_new:
                    raise HomeError(f"{self._ledger} is empty. {_RESTORE}")
                yield database
        except sqlite3.Error as error:
            advice = _RESTORE if self._is_lost(error) else _KEEP
            raise HomeError(f"Cannot use {self._ledger}: {error}. {advice}") from None

    def _is_lost(self, error: sqlite3.Error) -> bool:
        """Restoring over a sound ledger forgets what has left, so only proof of damage counts."""
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_CANTOPEN"):
            # If the keys are out of reach too, the share or the drive has gone, not the file.
            return os.path.lexists(self._keys) and not os.path.lexists(self._ledger)
        return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or "no such table" in str(error)


HomeLike = Home | files.PathLike | None
