-- A record is its `doc`, as JSON. The other columns repeat the parts that are searched or worth a glance.
-- Ids sort by age. `ended_at` is null while the record is live, and starts its retention.

CREATE TABLE chats    (id TEXT PRIMARY KEY, state TEXT NOT NULL, doc TEXT NOT NULL);
CREATE TABLE runs     (id TEXT PRIMARY KEY, chat_id TEXT NOT NULL, session_id TEXT NOT NULL,
                       state TEXT NOT NULL, ended_at REAL, doc TEXT NOT NULL);
CREATE TABLE tasks    (id TEXT PRIMARY KEY, chat_id TEXT NOT NULL, session_id TEXT NOT NULL,
                       state TEXT NOT NULL, ended_at REAL, doc TEXT NOT NULL);
CREATE TABLE events   (id TEXT PRIMARY KEY, chat_id TEXT NOT NULL, session_id TEXT NOT NULL,
                       state TEXT NOT NULL, ended_at REAL, doc TEXT NOT NULL);
CREATE TABLE messages (id TEXT PRIMARY KEY, chat_id TEXT NOT NULL, session_id TEXT NOT NULL,
                       state TEXT NOT NULL, ended_at REAL, doc TEXT NOT NULL);
CREATE TABLE origins  (id TEXT PRIMARY KEY, used_at REAL NOT NULL, doc TEXT NOT NULL);
CREATE TABLE keys     (id TEXT PRIMARY KEY, used_at REAL NOT NULL, doc TEXT NOT NULL);

CREATE INDEX runs_by_end      ON runs     (ended_at);
CREATE INDEX tasks_by_end     ON tasks    (ended_at);
CREATE INDEX tasks_by_session ON tasks    (session_id, id);
CREATE INDEX tasks_unsuccessful ON tasks  (id) WHERE ended_at IS NOT NULL AND state != 'succeeded';
CREATE INDEX events_by_end    ON events   (ended_at, chat_id);
CREATE INDEX messages_by_end  ON messages (ended_at, chat_id);
CREATE INDEX origins_by_use   ON origins  (used_at);
CREATE INDEX keys_by_use      ON keys     (used_at);

CREATE TABLE history (seq INTEGER PRIMARY KEY, session_id TEXT NOT NULL, generation INTEGER NOT NULL,
                      doc TEXT NOT NULL);
CREATE INDEX history_by_session ON history (session_id, generation);

-- `doc` is an array of up to 64 entries of one commit, each an array of a journal entry's fields in their order.
-- `seq` and `at` are those of its last entry. `begins_step` says whether its first entry is the first of a step.
-- `last_row` is the highest number given to a history row so far. The newest step is never pruned, so it outlives them.
CREATE TABLE journal (seq INTEGER PRIMARY KEY, at REAL NOT NULL, begins_step INTEGER NOT NULL, doc TEXT NOT NULL,
                      last_row INTEGER NOT NULL DEFAULT 0);

-- How other processes ask the owner for a change. `outcome` is null, then '' once taken, then JSON.
CREATE TABLE requests (id INTEGER PRIMARY KEY AUTOINCREMENT, command TEXT NOT NULL, arguments TEXT NOT NULL,
                       expires_at REAL NOT NULL, outcome TEXT);

-- `config` is the last owner's, so that an operator's command applies the same limits.
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
