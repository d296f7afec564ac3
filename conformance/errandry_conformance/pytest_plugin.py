"""A test module that defines the fixture `errandry_executor` gets every case as a test.

The fixture gives a factory, or `Settings`. Nothing else of the kit is imported until such a module is collected.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from errandry_conformance.case import Case
    from errandry_conformance.rig import Rig


def pytest_pycollect_makeitem(collector: pytest.Module | pytest.Class, name: str) -> list[pytest.Function] | None:
    if name != "errandry_executor" or not isinstance(collector, pytest.Module):
        return None
    from errandry_conformance.cases import all_cases

    items = []
    for case in sorted(all_cases(), key=lambda case: case.runs_alone):
        items.append(pytest.Function.from_parent(collector, name=f"conformance[{case.id}]", callobj=_test_for(case)))
        items[-1].extra_keyword_matches.update([*case.tags, *case.requirements])
    return items


@pytest.fixture(scope="module")
def _errandry_rig() -> Iterator["Rig"]:
    from errandry_conformance.rig import Rig

    with Rig() as rig:
        yield rig


def _test_for(case: "Case") -> Callable[..., None]:
    def test(errandry_executor: Any, _errandry_rig: "Rig") -> None:
        from errandry_conformance.reports.files import explained

        result = _errandry_rig.run(errandry_executor, case)
        if not result.applies:
            pytest.skip(result.message)
        if result.outcome != "passed":
            if result.level == "SHOULD":
                pytest.xfail(result.message)
            pytest.fail(explained(result), pytrace=False)

    return test
