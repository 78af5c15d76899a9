"""Working tables that grow with the input, kept on disk so that memory does not."""

import sqlite3


def scratch_database(schema: str) -> sqlite3.Connection:
    """A nameless file in TMPDIR, which is gone once it is closed or the process is killed."""
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000; {schema}")
    return database


def packed(text: str) -> bytes:
    """SQLite's text cannot hold a file name that is not UTF-8."""
    return text.encode(errors="surrogatepass")


def unpacked(blob: bytes) -> str:
    return blob.decode(errors="surrogatepass")


class NameSet:
    def __init__(self) -> None:
        self._names = scratch_database("CREATE TABLE names (name PRIMARY KEY) WITHOUT ROWID;")

    def add(self, name: str) -> bool:
        """Whether it is new."""
        added = self._names.execute("INSERT OR IGNORE INTO names VALUES (?)", (packed(name),))
        return added.rowcount == 1
