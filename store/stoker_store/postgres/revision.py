"""Where a database records the revision of Stoker's schema."""

from sqlalchemy import TextClause, text

# Earlier releases know only `alembic_version`, so that is used unless another application had it first. It is ours if
# the first migration's function is there too.
VERSION_TABLE = text("""
    SELECT name, to_regclass(name) IS NOT NULL AS present FROM (
        SELECT CASE
            WHEN to_regclass('stoker_version') IS NOT NULL THEN 'stoker_version'
            WHEN to_regclass('alembic_version') IS NOT NULL AND to_regproc('finish_horizon') IS NULL
                THEN 'stoker_version'
            ELSE 'alembic_version'
        END AS name
    ) AS chosen
""")


def revision_in(table: str) -> TextClause:
    """`table` is the name that `VERSION_TABLE` gave."""
    return text(f"SELECT coalesce(max(version_num::int), 0) FROM {table} WHERE version_num ~ '^[1-9][0-9]{{0,3}}$'")
