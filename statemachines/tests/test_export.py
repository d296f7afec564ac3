import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from errandry_spec.runs import Record
from errandry_statemachines import export

SPEC = Path(__file__).resolve().parents[2] / "spec"


@pytest.mark.parametrize("name", export.files())
def test_an_exported_file_is_fresh(name):
    is_fresh = (SPEC / name).read_text("utf-8") == export.files()[name]
    assert is_fresh, f"spec/{name} is stale; run `python -m errandry_statemachines.export`"


def test_the_command_writes_the_files_that_are_kept(tmp_path):
    export.main([str(tmp_path)])
    assert sorted(path.name for path in tmp_path.glob("json/*")) == sorted(path.name for path in SPEC.glob("json/*"))


def test_the_command_refuses_a_missing_folder(tmp_path, capsys):
    with pytest.raises(SystemExit):
        export.main([str(tmp_path / "absent")])
    assert "there is no folder" in capsys.readouterr().err


def test_the_schemas_work_in_a_plain_validator():
    document = json.loads((SPEC / "json/models.json").read_text("utf-8"))
    Draft202012Validator.check_schema(document)
    validator = Draft202012Validator(document | {"$ref": "#/$defs/Record"})
    row = Record(type="assistant_message", text="hello").model_dump(mode="json")
    assert validator.is_valid(row)
    assert not validator.is_valid(row | {"type": "user_message"})
