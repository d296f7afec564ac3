"""No frame crashes the decoder, and one past a limit costs little."""

import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from errandry.executors.remote import codec
from errandry.executors.remote.codec import WireError
from errandry_spec import wire
from errandry_spec.wire import ErrorCode

LIMIT = 20 * 2**20
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)
texts = st.text(st.characters() | st.sampled_from('\ud800\udfff"\\[{,'), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
SAMPLES = [
    ("hello", {"version": 1, "capacity": 1, "name": "n", "capabilities": ["a"], "link_id": "x" * 16, "runs": ["r"]}),
    ("heartbeat", {"unanswered": [1]}),
    ("act", {"run_id": "r", "request": {"method": "call", "name": "t", "arguments": {"a": 1}, "call_id": "c"}}),
    ("act", {"run_id": "r", "request": {"method": "record", "type": "system_event", "text": "t", "data": 1}}),
    ("act", {"run_id": "r", "request": {"method": "report_usage", "usage": {"input_tokens": 1, "model": "m"}}}),
    ("abandon", {"run_id": "r", "request_id": 1}),
    ("finish", {"run_id": "r", "result": {"status": "failed", "reason": "a", "text": "t", "error": "e", "data": 1}}),
    ("claim", {"run_id": "r"}),
    ("leave", {}),
]
frames = st.sampled_from([codec.request(1, method, params) for method, params in SAMPLES])


def decodes_or_is_refused(frame):
    try:
        message = codec.from_node(frame, LIMIT)
    except WireError as error:
        answer = codec.failure(error.id, error)
        assert codec.from_engine(answer).error.code == error.code and len(answer) < 10_000
    else:
        assert codec.from_node(message.model_dump_json().encode(), LIMIT) == message


def refusal(frame):
    with pytest.raises(WireError) as refused:
        codec.from_node(frame, LIMIT)
    return refused.value


def progress(data):
    head = b'{"jsonrpc":"2.0","id":1,"method":"act","params":{"run_id":"r","request":{"method":"progress","data":'
    return head + data + b"}}}"


@seeded
@given(frames, st.integers(0, 200), st.integers(0, 5), st.binary(max_size=5))
def test_any_damage_to_the_bytes(frame, at, cut, added):
    decodes_or_is_refused(frame[:at] + added + frame[at + cut :])


@seeded
@given(frames, values, st.data())
def test_any_value_in_any_field(frame, value, data):
    message = place = json.loads(frame)
    key = data.draw(st.sampled_from(list(place)) | st.just("params"))
    while isinstance(place.get(key), dict) and place[key] and data.draw(st.integers(0, 4)):
        place = place[key]
        key = data.draw(st.sampled_from([*place, "unknown", "\ud800"]))
    place[key] = value
    decodes_or_is_refused(json.dumps(message).encode())


@seeded
@given(values, st.integers(0, 12))
def test_structure_is_counted_outside_strings_only(value, limit):
    def marks(node):
        members = node.values() if isinstance(node, dict) else node
        return max(len(node), 1) + sum(map(marks, members)) if isinstance(node, list | dict) else 0

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "MAX_STRUCTURE", limit)
        patch.setattr(codec, "_CHUNK_BYTES", 3)
        assert codec._has_too_many_values(json.dumps(value).encode()) == (marks(value) > limit)


@pytest.mark.parametrize("data", [b"NaN", b"1e999", b"9" * 5000, b'"\xff"', b"[" * 65 + b"]" * 65], ids=lambda d: d[:9])
def test_what_is_not_plain_json_is_refused(data):
    assert refusal(progress(data)).code in (ErrorCode.PARSE_ERROR, ErrorCode.INVALID_PARAMS)


def test_what_is_just_within_the_limits_is_accepted():
    assert codec.from_node(progress(b"[" * 64 + b"]" * 64), LIMIT)
    text = '{"a": [1, 2]}, \\' * 1_000_000
    assert codec.from_node(progress(json.dumps(text).encode()), LIMIT).params.request.data == text


@pytest.mark.parametrize("piece", [b"[", b"{},", b'"",', b'",",1,', b'{"a":'])
def test_a_bomb_is_refused_in_a_few_times_its_size(piece):
    frame = progress(b"[" + piece * (LIMIT // len(piece) - 200))
    tracemalloc.start()
    try:
        assert refusal(frame).code == ErrorCode.TOO_LARGE
        assert tracemalloc.get_traced_memory()[1] < 3 * LIMIT
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "params",
    [{"unanswered": ["x"] * 200_000}, dict.fromkeys(map(str, range(200_000)), 0)],
    ids=["bad members", "unknown fields"],
)
def test_many_faults_cost_no_more_than_parsing_them(params):
    frame = codec.request(1, "heartbeat", params)
    tracemalloc.start()
    try:
        assert refusal(frame).code == ErrorCode.INVALID_PARAMS
        assert tracemalloc.get_traced_memory()[1] < 20 * len(frame)
    finally:
        tracemalloc.stop()
