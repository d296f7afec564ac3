-- The journal had a row for each entry. printf keeps all of a time's digits, which json_array would round.
ALTER TABLE journal RENAME TO entries;
CREATE TABLE journal (seq INTEGER PRIMARY KEY, at REAL NOT NULL, begins_step INTEGER NOT NULL, doc TEXT NOT NULL);
INSERT INTO journal SELECT seq, at, seq = step, json_array(json_array(
    seq, step, json(printf('%!.17g', at)), machine, id, source, trigger, target, reason, kind, chat_id, session_id,
    run_id, task_id, route)) FROM entries;
DROP TABLE entries;
