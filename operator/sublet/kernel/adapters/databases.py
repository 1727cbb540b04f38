"""Embedded databases and HDF5 files. One in a file is opened again, and one in memory is saved."""

from __future__ import annotations

import os
from typing import Any

from ..blocks import StoredBlock
from ..instances import with_attributes
from ..process import Loading, imported
from ..recipe import OnlyCopy, Recipe, Transient, adapter, call_method
from ..settings import setting
from .files import block_from_file, file_from_block


@adapter("sqlite3.Connection")
def _for_sqlite(connection: Any) -> Recipe:
    sqlite = imported("sqlite3")
    try:
        cursor = sqlite.Cursor(connection)
        databases = cursor.execute("pragma database_list").fetchall()
    except sqlite.ProgrammingError as error:
        if "closed" not in str(error):
            raise OnlyCopy("a database connection that belongs to another thread") from None
        return Recipe(_connect_to_sqlite, type(connection), "", None).then(call_method, "close")
    path = os.fsdecode(databases[0][2])
    if cursor.execute("select 1 from temp.sqlite_master").fetchall() or any(row[0] > 1 for row in databases):
        raise OnlyCopy("a database connection with temporary tables or attached databases")
    if path and connection.in_transaction:
        raise OnlyCopy("a database connection with changes that are not committed")
    contents = None
    if not path and cursor.execute("select 1 from sqlite_master").fetchall():
        contents = connection.serialize() if hasattr(connection, "serialize") else "\n".join(connection.iterdump())
    recipe = Recipe(_connect_to_sqlite, type(connection), path, contents)
    recipe.then(call_method, "execute", f"pragma foreign_keys = {cursor.execute('pragma foreign_keys').fetchone()[0]}")
    for name in ("isolation_level", "row_factory", "text_factory"):
        recipe.then(setattr, name, getattr(connection, name))
    functions = "pragma function_list"
    if len(cursor.execute(functions).fetchall()) > len(sqlite.connect("").execute(functions).fetchall()):
        recipe.note = "its database connection loses the functions that were added to it"
    elif connection.in_transaction:
        recipe.note = "its database's open transaction is committed"
    return with_attributes(recipe, connection)


def _connect_to_sqlite(kind: Any, path: str, contents: bytes | str | None) -> Any:
    sqlite = imported("sqlite3")
    if path:
        os.stat(path)  # SQLite would make an empty database.
    connection = sqlite.Connection.__new__(kind)
    sqlite.Connection.__init__(connection, path or ":memory:", check_same_thread=False)
    if isinstance(contents, str):
        connection.executescript(contents)
    elif contents:
        source = sqlite.connect(":memory:")
        source.deserialize(contents)
        source.backup(connection)  # A deserialised database itself cannot grow beyond 1 GiB.
        source.close()
    return connection


@adapter("sqlite3.Cursor")
def _for_sqlite_cursor(cursor: Any) -> Recipe:
    try:
        cursor.connection.total_changes  # noqa: B018
    except imported("sqlite3").ProgrammingError:
        raise Transient("a closed database's cursor") from None
    recipe = Recipe(call_method, cursor.connection, "cursor", type(cursor)).then(
        setattr, "row_factory", cursor.row_factory
    )
    recipe.note = "its cursor loses any rows that were not fetched" if cursor.description else ""
    return recipe


@adapter("sqlite3.Row")
def _for_sqlite_row(row: Any) -> Recipe:
    return Recipe(_new_sqlite_row, type(row), row.keys(), tuple(row))


def _new_sqlite_row(kind: Any, names: list[str], values: tuple[Any, ...]) -> Any:
    columns = ", ".join("null as " + _quoted(name, '"') for name in names)
    return kind(imported("sqlite3").connect("").execute(f"select {columns}"), values)


def _quoted(text: str, quote: str = "'") -> str:
    return quote + text.replace(quote, 2 * quote) + quote


@adapter("_duckdb.DuckDBPyConnection", "duckdb.duckdb.DuckDBPyConnection", "duckdb.DuckDBPyConnection")
def _for_duckdb(connection: Any) -> Recipe:
    duckdb = imported("duckdb")
    if connection is _default_duckdb(duckdb):
        return Recipe(_default_duckdb, duckdb)
    try:
        query = "select path, readonly from duckdb_databases() where not internal"
        (path, read_only), *attached = connection.execute(query).fetchall()
    except duckdb.ConnectionException:
        return Recipe(_connect_to_duckdb, None, False).then(call_method, "close")
    if attached or _count_duckdb(connection, "temporary"):
        raise OnlyCopy("a database connection with temporary tables or attached databases")
    if not path:
        return Recipe(_connect_to_duckdb, None, False).then(_import_duckdb, _export_duckdb(connection))
    try:
        connection.begin()
    except duckdb.TransactionException:
        raise OnlyCopy("a database connection with changes that are not committed") from None
    connection.rollback()
    return Recipe(_connect_to_duckdb, os.path.abspath(path), read_only)


def _default_duckdb(duckdb: Any) -> Any:
    return duckdb.default_connection() if callable(duckdb.default_connection) else duckdb.default_connection


def _count_duckdb(connection: Any, condition: str) -> int:
    kinds = ("duckdb_tables()", "duckdb_views()")
    queries = (f"select count(*) from {kind} where not internal and {condition}" for kind in kinds)
    return sum(connection.execute(query).fetchone()[0] for query in queries)


def _connect_to_duckdb(path: str | None, read_only: bool) -> Any:
    if path:
        os.stat(path)  # DuckDB would make an empty database.
    # During a trial, the kernel holds the file's lock.
    return imported("duckdb").connect(path, read_only) if path and not Loading.trial else imported("duckdb").connect()


def _export_duckdb(connection: Any) -> Any:
    def write(path: str) -> None:
        other = connection.cursor()
        other.execute(f"attach {_quoted(path)} as sublet_copy")
        try:
            other.execute("copy from database memory to sublet_copy")
        finally:
            other.execute("detach sublet_copy")

    return block_from_file(write) if _count_duckdb(connection.cursor(), "database_name = 'memory'") else None


def _import_duckdb(connection: Any, block: StoredBlock | None) -> None:
    if block and not _count_duckdb(connection, "database_name = 'memory'"):
        with file_from_block(block) as path:
            connection.execute(f"attach {_quoted(path)} as sublet_copy (read_only)")
            connection.execute("copy from database sublet_copy to memory; detach sublet_copy")


setting(
    "duckdb",
    "default_connection",
    lambda duckdb: _export_duckdb(_default_duckdb(duckdb)),
    lambda duckdb, block: _import_duckdb(_default_duckdb(duckdb), block),
)


@adapter("h5py._hl.base.HLObject")
def _for_hdf5(node: Any) -> Recipe:
    if not node.id.valid:
        raise Transient("a closed file")
    file = node.file
    if file.driver not in ("sec2", "stdio") or not node.name:
        raise OnlyCopy("HDF5 data that is not in a file on disk")
    file.flush()
    recipe = Recipe(_open_hdf5, os.readlink(f"/proc/self/fd/{file.id.get_vfd_handle()}"), file.mode)
    return (recipe if type(node) is type(file) else Recipe(call_method, recipe, "__getitem__", node.name)).trusted()


def _open_hdf5(path: str, mode: str) -> Any:
    # During a trial, the kernel holds the file's lock.
    return imported("h5py").File(path, "r", locking=False) if Loading.trial else imported("h5py").File(path, mode)
