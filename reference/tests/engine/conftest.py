import pytest
from support import Rig, is_open

from errandry_statemachines.trace import check_trace


@pytest.fixture
async def rig(tmp_path):
    """Whatever a test does, its journal must follow the machines and the rules between them."""
    rig = Rig(tmp_path / "bot.db")
    yield rig
    if is_open(rig.bot):
        journal = [entry async for entry in rig.bot.journal()]
        await rig.crash()
        check_trace(journal)
