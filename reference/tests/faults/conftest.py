import pytest
from support import Rig

from errandry_statemachines.trace import check_trace

pytest.register_assert_rewrite("faults.audit")


@pytest.fixture
async def rig(tmp_path):
    """Whatever a test did, the file must open afterwards, and its journal break no rule."""
    rig = Rig(tmp_path / "bot.db")
    yield rig
    if rig.bot:
        await rig.crash()
        try:
            await rig.open(paused=True)
            check_trace([entry async for entry in rig.bot.journal()])
        finally:
            await rig.crash()
