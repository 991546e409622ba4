"""Move a board's records from its store in memory to one on disk, once it needs them to last."""

from pegboard.store import schema
from pegboard.store.store import Store


def move_records(source: Store, target: Store) -> None:
    """Move the results, approvals, requests and journal. A row leaves `source` only once `target` has it."""
    for table in (schema.results, schema.approvals, schema.requests, schema.journal):
        [key] = table.primary_key
        while rows := source.database.rows(table.select().limit(100)):
            insert = target.database.insert(table).on_conflict_do_nothing()
            target.database.change(*(insert.values(dict(row._mapping)) for row in rows))
            source.database.change(table.delete().where(key.in_([row._mapping[key] for row in rows])))
