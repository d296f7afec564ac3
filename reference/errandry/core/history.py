"""Writing history rows."""

from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from errandry.core.records import Leasable, Run, Work
from errandry.core.values import Answer, Row, StoredItem
from errandry.core.world import World
from errandry_spec.models import ItemType


def new_item(world: World, type: ItemType, text: str, source: str, /, id: str = "", **fields: Any) -> StoredItem:
    if not id:
        world.row_seq += 1
        id = world.format_id("item", world.row_seq)
    return StoredItem(id, type, source, datetime.fromtimestamp(world.now, UTC), text, **fields)


def append(world: World, session_id: str, generation: int, item: StoredItem) -> Row:
    world.row_seq += 1
    row = world.changes.rows[world.row_seq] = Row(world.row_seq, session_id, generation, item)
    return row


def append_to(world: World, work: Work, item: StoredItem) -> Row:
    """Write in the session and the generation that `work` began in, even after a reset."""
    return append(world, work.session_id, work.generation, item)


def write(world: World, run: Run, type: ItemType, text: str, /, **fields: Any) -> Row:
    return append_to(world, run, new_item(world, type, text, f"agent:{run.id}", **fields))


def rewrite(world: World, row: Row, **fields: Any) -> Row:
    row = world.changes.rows[row.seq] = replace(row, item=replace(row.item, **fields))
    return row


def amend(world: World, owner: Leasable, **fields: Any) -> None:
    """Rewrite the row of an event or a message, if it has one."""
    if owner.row_seq is not None:
        rewrite(world, Row(owner.row_seq, owner.session_id, owner.generation, owner.item), **fields)


def remove(world: World, seq: int) -> None:
    """Take back a row that nobody was shown."""
    world.changes.rows.pop(seq, None)
    world.changes.removed_rows.append(seq)


def answer_in(world: World, row: Row) -> Answer:
    return Answer(row.seq, row.item.text[: world.config.max_summary_chars], len(row.item.text))
