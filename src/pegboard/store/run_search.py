"""The index of the runs' words, so that a search need not read every run.

A search matches any part of a word, in any script. So the index holds each word's trigrams: its runs of three
characters. They are made here, and the database only looks them up: SQLite with FTS5, and Postgres with a GIN index,
which needs no extension.
"""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from pegboard.store.columns import Text

MAX_CHARACTERS = 64_000
"""The most text of one run that can be searched. Postgres limits a `tsvector` to a megabyte."""
_MAX_QUERY_TRIGRAMS = 32

# Both databases give ASCII punctuation a meaning in a query, and FTS5 splits text at it. Other characters are safe.
_WITHOUT_PUNCTUATION = {code: 0xE000 + code for code in range(128) if not chr(code).isalnum()}

_POSTGRES_VECTOR = "array_to_tsvector(string_to_array(trigrams, ' '))"
_ADD = "INSERT INTO pegboard_search (rowid, trigrams) VALUES (new.number, new.trigrams);"
_REMOVE = "INSERT INTO pegboard_search (pegboard_search, rowid, trigrams) VALUES ('delete', old.number, old.trigrams);"
_CREATE = {
    "postgresql": [f"CREATE INDEX pegboard_search ON pegboard_run_trigrams USING gin ({_POSTGRES_VECTOR})"],
    "sqlite": [
        "CREATE VIRTUAL TABLE pegboard_search USING fts5(trigrams, content=pegboard_run_trigrams, "
        "content_rowid=number, tokenize=ascii, detail=none, columnsize=0)",
        *(
            f"CREATE TRIGGER pegboard_search_{change} AFTER {change} ON pegboard_run_trigrams BEGIN {action} END"
            for change, action in {"insert": _ADD, "update": _REMOVE + _ADD, "delete": _REMOVE}.items()
        ),
    ],
}


def create_index(connection: sa.Connection) -> None:
    """Index the table of trigrams, which must be empty. SQLAlchemy's schema cannot describe either kind of index."""
    for statement in _CREATE[connection.dialect.name]:
        connection.exec_driver_sql(statement)


def words_of(of_run: Iterable[str | None], of_spans: Iterable[str | None], stored: str = "") -> str:
    """Return the text that a search matches: a line of the run's own words, and a line of its spans'.

    The second line adds to that of `stored`. Words are case-folded here, as neither database folds every script.
    """

    def distinct(texts: Iterable[str | None]) -> str:
        return " ".join(dict.fromkeys(word for text in texts if text for word in text.casefold().split()))

    earlier = stored.partition("\n")[2]
    return f"{distinct(of_run)}\n{distinct([earlier, *of_spans])}"[:MAX_CHARACTERS]


def trigrams_of(words: str) -> str:
    """Return the trigrams to index for a run. A word's last two are shorter, so that one starts at every character."""
    plain = [word.translate(_WITHOUT_PUNCTUATION) for word in words.split()]
    return " ".join({word[start : start + 3] for word in plain for start in range(len(word))})


def may_contain(words: Sequence[str], *, is_postgres: bool) -> sa.TextualSelect:
    """Select the ids of the runs that have the trigrams of these words. A few of them may lack the words themselves."""
    plain = [word.translate(_WITHOUT_PUNCTUATION) for word in words]
    whole = dict.fromkeys(word[start : start + 3] for word in plain for start in range(len(word) - 2))
    # A shorter word is the start of a trigram. That is slower to look up, so it is done only when there is no other.
    wanted = list(whole or plain)[:_MAX_QUERY_TRIGRAMS]
    if is_postgres:
        query = " & ".join(f"'{each}'" if whole else f"'{each}':*" for each in wanted)
        condition = f"{_POSTGRES_VECTOR} @@ CAST(:trigrams AS tsquery)"
    else:
        query = " AND ".join(f'"{each}"' if whole else f'"{each}" *' for each in wanted)
        condition = "number IN (SELECT rowid FROM pegboard_search(:trigrams))"
    select = sa.text(f"SELECT run_id FROM pegboard_run_trigrams WHERE {condition}")
    return select.bindparams(sa.bindparam("trigrams", query, Text)).columns(run_id=Text)
