"""The eight promises, judged from a witness's log and from the file, once the engine is at rest.

The file is read with plain SQL, so that a fault in the engine's own readers can't hide one in its writer.
"""

import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing

from errandry_spec.journal import JournalEntry
from errandry_statemachines.trace import check_trace

RECORDS = ("runs", "tasks", "events", "messages")


def keep_what_is_deleted(path):
    """Have the file set each deleted row aside, with the time, so that one that is pruned can still be audited."""
    now = "(julianday('now') - 2440587.5) * 86400"
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE deleted (source, key, doc, at)")
        for table in (*RECORDS, "history", "journal"):
            keep = f"INSERT INTO deleted VALUES ('{table}', old.{'id' if table in RECORDS else 'seq'}, old.doc, {now})"
            db.execute(f"CREATE TRIGGER keep_{table} AFTER DELETE ON {table} BEGIN {keep}; END")


class Audit:
    def __init__(self, path, log, retention_seconds=0):
        self.retention_seconds = retention_seconds
        self.log = defaultdict(list)
        for position, record in enumerate(log):
            self.log[record["what"]].append(record | {"at": position})
        with closing(sqlite3.connect(path)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            db.execute("CREATE TABLE IF NOT EXISTS deleted (source, key, doc, at)")

            def ever_stored(table, key):
                both = f"SELECT {key}, doc FROM {table} UNION ALL SELECT key, doc FROM deleted WHERE source = ?"
                rows = db.execute(f"{both} ORDER BY 1", [table]).fetchall()
                assert len(dict(rows)) == len(rows), f"a key of {table} was used again"
                return {key: json.loads(doc) for key, doc in rows}

            self.runs, self.tasks, self.events, self.messages = (ever_stored(table, "id") for table in RECORDS)
            ever_stored("history", "seq")
            self.history = [json.loads(doc) for (doc,) in db.execute("SELECT doc FROM history")]
            rows = [row for doc in ever_stored("journal", "seq").values() for row in doc]
            self.journal = [JournalEntry(**dict(zip(JournalEntry.model_fields, row, strict=True))) for row in rows]
            self.deleted_at = dict(db.execute("SELECT key, at FROM deleted WHERE source NOT IN ('history', 'journal')"))
        self.work = self.runs | self.tasks | self.events | self.messages

    def check_a_restored_copy(self):
        """What needs no witness of the copy's own life."""
        summary = check_trace(self.journal)
        assert summary.whole and not summary.unrouted
        assert not summary.unfinished, f"never finished: {summary.unfinished}"
        last_states = {entry.id: entry.target for entry in self.journal if entry.machine != "session"}
        assert last_states == {id: work["state"] for id, work in self.work.items()}, "rows and journal differ"
        for id, at in self.deleted_at.items():
            age = at - self.work[id].get("ended_at", at)
            assert age > self.retention_seconds - 0.1, f"pruned {age} s after its end: {id}"
        self.accepted_work_is_kept()
        self.tasks_complete_once()

    def check(self):
        self.check_a_restored_copy()
        self.events_are_consumed_once()
        self.replies_are_sent_in_order()
        self.stopped_work_is_silent()
        self.turns_take_turns()
        self.only_users_write_user_rows()
        self.children_have_no_more_than_parents()
        self.nothing_runs_twice()
        return self

    def accepted_work_is_kept(self):
        runs_by_key = {}
        for ack in self.log["accepted"]:
            assert ack["id"] in self.work, f"acknowledged and lost: {ack}"
            if "key" in ack:
                assert runs_by_key.setdefault(ack["key"], ack["id"]) == ack["id"], f"one key, two runs: {ack}"
        for seen in self.log["ended"]:
            assert self.tasks[seen["id"]]["state"] == seen["status"], f"a terminal state changed: {seen}"
        for start in self.log["started"]:
            assert "started_at" in self.runs.get(start["id"], {}), f"started before that was on disk: {start}"

    def tasks_complete_once(self):
        told = [(e["item"]["task_id"], e["item"]["status"]) for e in self.events.values() if e["kind"] == "completion"]
        assert sorted(told) == sorted((id, task["state"]) for id, task in self.tasks.items()), "completions differ"

    def events_are_consumed_once(self):
        shown = defaultdict(list)  # the runs that saw each event, or each task's result, in order
        for record in (*self.log["shown"], *self.log["ended"]):
            shown[record["id"]].append(record.get("run"))
        for entry in self.journal:
            if (entry.machine, entry.trigger) == ("event", "consume"):
                # A foreground child's result may reach a run as a call's result and not as an input.
                assert entry.run_id in shown[entry.id] + shown[entry.task_id], f"consumed unseen: {entry}"
                later = (
                    shown[entry.id][shown[entry.id].index(entry.run_id) :] if entry.run_id in shown[entry.id] else []
                )
                assert set(later) <= {entry.run_id}, f"presented after it was consumed: {entry}"
        deaths = Counter(e.id for e in self.journal if e.machine == "event" and e.target == "dead_letter")
        notices = Counter(m["data"]["event_id"] for m in self.messages.values() if m.get("code") == "dead_letter")
        assert deaths == notices, "each dead letter gets one notice"
        assert all(e.get("reason") for e in self.events.values() if e["state"] == "discarded")

    def replies_are_sent_in_order(self):
        ids_by_text = defaultdict(list)
        for id, message in self.messages.items():
            ids_by_text[message["item"]["text"]].append(id)
        answers = [it for it in self.log["answering"] if self.runs[it["run"]]["state"] == "succeeded"]
        for reply in self.log["said"] + [it for it in answers if self.runs[it["run"]]["kind"] == "main"]:
            assert len(ids_by_text[reply["text"]]) == 1, f"a reply is lost or doubled: {reply}"
        delivered = {delivery["id"] for delivery in self.log["delivered"]}
        for id, message in self.messages.items():
            assert message["state"] != "consumed" or id in delivered, f"marked as sent, and never was: {id}"
        replayed, newest = {replay["id"] for replay in self.log["replaying"]}, defaultdict(str)
        for offer in self.log["offered"]:
            assert offer["id"] in ids_by_text[offer["text"]], f"sent before it was on disk: {offer}"
            if offer["id"] not in replayed:
                line = json.dumps(offer["line"])
                assert offer["id"] >= newest[line], f"sent after {newest[line]}: {offer}"
                newest[line] = offer["id"]

    def stopped_work_is_silent(self):
        """Work that was known before a stop was asked for does nothing once that stop has returned."""
        asked, stops = {stop["stop"]: stop for stop in self.log["stopping"]}, defaultdict(list)
        for done in self.log["stopped"]:
            stops[asked[done["stop"]]["chat"]].append((asked[done["stop"]]["at"], done["at"]))
        known_at = {}
        for record in sorted(self.log["accepted"] + self.log["started"], key=lambda record: record["at"]):
            known_at.setdefault(record["id"], record["at"])
        replayed = {replay["id"] for replay in self.log["replaying"]}
        acts = [(start, self.runs[start["id"]]["id"], start["task"]) for start in self.log["started"]]
        acts += [(call, call["run"], None) for call in self.log["tool_ran"]]
        acts += [
            (offer, self.messages[offer["id"]].get("run_id"), self.messages[offer["id"]].get("task_id"))
            for offer in self.log["offered"]
            if offer["kind"] != "notice" and offer["id"] not in replayed
        ]
        for act, *authors in acts:
            for author in filter(known_at.__contains__, authors):
                for asked_at, returned_at in stops[self.work[author]["chat_id"]]:
                    assert not known_at[author] < asked_at < returned_at < act["at"], f"{author} after a stop: {act}"

    def turns_take_turns(self):
        assert not [start for start in self.log["started"] if start["overlaps"]], "two turns at once"

    def only_users_write_user_rows(self):
        submitted = {it["text"] for it in self.log["submitting"] if not it["job"]}
        stored = Counter(row.get("text") for row in self.history if row["type"] == "user_message")
        assert set(stored) <= submitted and set(stored.values()) <= {1}, "a user row is forged or doubled"
        for ack in self.log["accepted"]:
            if ack.get("key") in submitted:
                assert ack["key"] in stored or "input" in self.runs[ack["id"]], f"a user's words are lost: {ack}"

    def children_have_no_more_than_parents(self):
        starts = {start["id"]: start for start in self.log["started"]}
        for child in starts.values():
            if parent := starts.get(child["parent"]):
                assert set(child["tools"]) <= {*parent["tools"], "emit_signal"} - {"shell"}, f"more tools: {child}"
                assert child["depth"] == parent["depth"] + 1 <= 2, f"too deep: {child}"
                assert child["principal"] == parent["principal"], f"another principal: {child}"

    def nothing_runs_twice(self):
        inputs = [shown["id"] for shown in self.log["shown"] if shown["type"] in ("user_message", "task")]
        counts = Counter([*inputs, *(start["id"] for start in self.log["started"])])
        assert not [id for id, times in counts.items() if times > 1], f"run twice: {counts.most_common(1)}"
