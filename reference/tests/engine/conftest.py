import pytest
from support import Rig


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path / "bot.db")
    yield rig
    if rig.bot:
        await rig.crash()
