"""Checks that a server can keep the promises, and brings its tables up to this version."""

from __future__ import annotations

from importlib.resources import files

from ...errors import SetupError
from .connections import SQL, Line

MIGRATIONS = sorted(files(__package__).joinpath("migrations").iterdir(), key=lambda file: file.name)


async def prepare(line: Line) -> None:
    place = line.server.place
    [(fsync, encoding)] = await line.run(SQL["server"])
    if fsync != "on":
        raise SetupError(f"{place} has fsync off, so a power cut would lose acknowledged commands; turn it on")
    if encoding != "UTF8":
        raise SetupError(f"the database on {place} has the encoding {encoding}; create one with ENCODING 'UTF8'")

    await line.run(b"BEGIN")
    await line.run(SQL["lock_schema"])  # Nodes may start together.
    [(has_schema, has_migrations)] = await line.run(SQL["schema_state"])
    if not has_schema:  # Asked first, since even IF NOT EXISTS needs the right to create one.
        await line.run(SQL["create_schema"])
    if not has_migrations:
        await line.run(SQL["create_migrations"])
    version = await _version(line)
    for number, migration in enumerate(MIGRATIONS[version:], version + 1):
        await line.run(migration.read_bytes())
        await line.run(SQL["note_migration"], (number,))
    await line.run(b"COMMIT")


async def inspect(line: Line) -> None:
    """For a reader, who migrates nothing: the nodes may still run the older version."""
    [(_, has_migrations)] = await line.run(SQL["schema_state"])
    if not has_migrations:
        raise SetupError(f"the database on {line.server.place} holds no mqttflow data")
    await _version(line)


async def _version(line: Line) -> int:
    [(version,)] = await line.run(SQL["version"])
    if version > len(MIGRATIONS):
        place = line.server.place
        raise SetupError(f"{place} has schema version {version}, and this mqttflow knows {len(MIGRATIONS)}; upgrade it")
    return int(version)
