-- Format 2 kept no count of history rows. The number of a pruned row may still stand in an event or a message.
ALTER TABLE journal ADD COLUMN last_row INTEGER NOT NULL DEFAULT 0;
UPDATE journal SET last_row = (SELECT coalesce(max(seq), 0) FROM (
    SELECT max(seq) AS seq FROM history
    UNION ALL SELECT json_extract(doc, '$.row_seq') FROM events WHERE ended_at IS NULL
    UNION ALL SELECT json_extract(doc, '$.row_seq') FROM messages WHERE ended_at IS NULL
)) WHERE seq = (SELECT max(seq) FROM journal);
