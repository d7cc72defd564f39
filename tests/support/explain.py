"""How many rows Postgres reads for the statements that a part of the store runs."""

from sqlalchemy import NullPool, create_engine, event, make_url

_PLANNER = "-c enable_seqscan=off -c enable_bitmapscan=off -c jit=off"


def record_plans(part, database_url, monkeypatch):
    """Returns a list, which gets the measured plan of each statement. That trial run is rolled back."""
    url = make_url(database_url).set(drivername="postgresql+psycopg")
    engine = create_engine(url, poolclass=NullPool, connect_args={"options": _PLANNER})
    plans, fetch = [], part._fetch

    @event.listens_for(engine, "before_cursor_execute")
    def explain(connection, cursor, sql, parameters, *_):
        with cursor.connection.transaction(force_rollback=True):
            [[[explained]]] = cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", parameters).fetchall()
        plans.append(explained["Plan"] | {"SQL": sql})

    async def recording(statement, /, *, timeout=None, **parameters):
        with engine.connect() as connection:
            connection.execute(statement, parameters)
        return await fetch(statement, timeout=timeout, **parameters)

    monkeypatch.setattr(part, "_fetch", recording)
    return plans


def rows_read(plan, *tables):
    scans = plan.get("Relation Name") in tables and plan["Node Type"] != "ModifyTable"
    own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"] if scans else 0
    return own + sum(rows_read(child, *tables) for child in plan.get("Plans", ()))
