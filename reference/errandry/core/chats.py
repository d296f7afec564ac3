"""Finding a root session."""

from errandry.core.records import Chat, Work
from errandry.core.world import World
from errandry.errors import InvalidState


def open_chat(world: World, chat_id: str) -> Chat:
    chat = world.find(Chat, chat_id)
    if chat is None:
        chat = Chat(id=chat_id)
        world.add(chat)
    return chat


def chat_of(world: World, work: Work) -> Chat:
    """The chat that old work can be taken up in again."""
    chat = open_chat(world, work.chat_id)
    if work.generation != chat.generation:
        raise InvalidState(f"{work.id} belongs to a conversation that was reset")
    return chat
