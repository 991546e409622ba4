"""Statements that run at every step of an agent."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from pegboard.tools.tool import Json


class Prepared:
    """A statement that SQLAlchemy writes once and the driver then runs. SQLAlchemy's own run takes 0.1 ms more."""

    def __init__(self, statement: sa.ClauseElement) -> None:
        self._statement = statement
        self._plan: tuple[str, bool, list[tuple[str, Any, Any]]] | None = None

    def run(self, connection: sa.Connection, rows: Sequence[Json]) -> None:
        if rows:
            connection.connection.cursor().executemany(*self._bind(connection.dialect, rows))

    def finds(self, connection: sa.Connection, values: Json) -> bool:
        """Whether a query has any row."""
        sql, [parameters] = self._bind(connection.dialect, [values])
        cursor = connection.connection.cursor()
        cursor.execute(sql, parameters)
        return bool(cursor.fetchall())

    def _bind(self, dialect: sa.Dialect, rows: Sequence[Json]) -> tuple[str, list[Any]]:
        if not self._plan:
            compiled: Any = self._statement.compile(dialect=dialect)
            binds = [(name, compiled.binds[name]) for name in compiled.positiontup or compiled.params]
            # The store's own column types are the only ones whose values need converting.
            plan = [(name, bind.value, getattr(bind.type, "process_bind_param", None)) for name, bind in binds]
            self._plan = str(compiled), compiled.positional, plan
        sql, positional, plan = self._plan
        bound = [
            [
                convert(row.get(name, fixed), dialect) if convert else row.get(name, fixed)
                for name, fixed, convert in plan
            ]
            for row in rows
        ]
        names = [name for name, _, _ in plan]
        return sql, bound if positional else [dict(zip(names, values, strict=True)) for values in bound]
