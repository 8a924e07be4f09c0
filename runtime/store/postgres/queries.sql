-- Each statement follows a line that names it.
-- The table `mail` holds stored messages, `news` the change log, and `tickets` lock requests.

-- name: set_up_session
-- Plans are cached, and one made while a table was small must still use its index once it is large.
SELECT set_config('search_path', 'mqttflow', false),
       set_config('enable_seqscan', 'off', false),
       set_config('jit', 'off', false),
       set_config('default_transaction_isolation', 'read committed', false),
       CASE WHEN current_setting('synchronous_commit') IN ('off', 'local', 'remote_write')
            THEN set_config('synchronous_commit', 'on', false) END

-- name: server
SELECT current_setting('fsync'), current_setting('server_encoding')

-- name: lock_schema
SELECT set_config('idle_in_transaction_session_timeout', '10s', true), pg_advisory_xact_lock(hashtext('mqttflow'))

-- name: schema_state
SELECT to_regnamespace('mqttflow') IS NOT NULL, to_regclass('mqttflow.migrations') IS NOT NULL

-- name: create_schema
CREATE SCHEMA mqttflow

-- name: create_migrations
CREATE TABLE migrations (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())

-- name: version
SELECT coalesce(max(version), 0) FROM migrations

-- name: lock_nodes
LOCK TABLE nodes IN EXCLUSIVE MODE

-- name: leases
SELECT name, lease_until FROM nodes WHERE state <> 'gone' AND lease_until > clock_timestamp()

-- name: note_migration
INSERT INTO migrations (version) VALUES (%s)

-- name: begin_node
SELECT nextval('node_ids'), importing, (SELECT coalesce(max(serial), 0) FROM runs) FROM cluster

-- name: commit
SELECT commit_batch(
    %(me)s::bigint, %(number)s::bigint, %(last)s::bigint, %(changes_runs)s, %(news)b::bytea,
    %(removed)s::bigint[], %(runs)s::json, %(counts)s::json, %(journal)s::json, %(checkpoints)s::json, %(turns)s::json,
    %(signal_keys)s::json, %(blob_hashes)b::bytea[], %(blob_data)b::bytea[], %(blob_uses)s::json,
    %(records)s::json, %(rows)s::json, %(mail)s::json, %(handled)s::bigint[], %(purged)s::bigint[], %(trimmed)s::json
)

-- name: look_up_commit
-- It waits for that commit if it is still under way, and forbids it if it has not begun.
UPDATE writers SET voided = %(number)s WHERE node = %(me)s RETURNING committed

-- name: lock_tables
BEGIN; SELECT pg_advisory_xact_lock('records'::regclass::oid::bigint)

-- name: disconnect
SELECT disconnect(%s)

-- name: find_runs
SELECT serial, id, record FROM runs WHERE id = ANY (ARRAY(SELECT json_array_elements_text(%s::json)))

-- name: salvage
-- A database of format 1, which a reader may look at, has no column `label`.
SELECT id, workflow, status, due, due_at, ended, record, (to_jsonb(runs) ->> 'label')::bytea
FROM runs WHERE serial = %s::bigint

-- name: search
SELECT serial, id, runs.record FROM {tables} WHERE {conditions} AND {after} ORDER BY {order} LIMIT %(limit)s

-- name: search_nearby
SELECT serial, id, record
FROM (SELECT * FROM runs WHERE {after} ORDER BY {order} LIMIT %(nearby)s) AS runs
WHERE {conditions} ORDER BY {order} LIMIT %(limit)s

-- name: search_and_sort
-- The OFFSET keeps the planner from reading all runs in their order, in the hope that matches come soon.
SELECT serial, id, record
FROM (SELECT runs.* FROM {tables} WHERE {conditions} AND {after} OFFSET 0) AS runs
ORDER BY {order} LIMIT %(limit)s

-- name: search_each_list
-- It also serves `list_runs`, so it must work on a database of format 1.
SELECT serial, id, record
FROM (
    SELECT DISTINCT workflow, status FROM run_counts
    WHERE workflow = coalesce(%(workflow)s, workflow) AND coalesce(status = ANY (%(statuses)s::text[]), true)
) AS list, LATERAL (
    SELECT serial, id, record FROM runs
    WHERE workflow = list.workflow AND status = list.status AND {conditions} AND {after}
    ORDER BY {order} LIMIT %(limit)s
) AS run
ORDER BY {order} LIMIT %(limit)s

-- name: count_matches
SELECT workflow, status, count(*) FROM {tables} WHERE {conditions} GROUP BY workflow, status

-- name: run_records
SELECT serial, record FROM runs WHERE serial > %s::bigint ORDER BY serial LIMIT %s

-- name: add_terms
INSERT INTO run_terms SELECT * FROM json_populate_recordset(NULL::run_terms, %s::json) ON CONFLICT DO NOTHING

-- name: terms_of_run
SELECT term FROM run_terms WHERE serial = %s::bigint

-- name: counts
SELECT workflow, status, sum(runs)::bigint FROM run_counts GROUP BY workflow, status HAVING sum(runs) > 0

-- name: steady_timers
SELECT due, id FROM runs WHERE due IS NOT NULL AND shard = ANY (%s::integer[]) ORDER BY due LIMIT %s

-- name: wall_timers
SELECT due_at, id FROM runs WHERE due_at IS NOT NULL AND shard = ANY (%s::integer[]) ORDER BY due_at LIMIT %s

-- name: expired
SELECT id FROM runs WHERE workflow = %s AND ended < %s::bigint AND shard = ANY (%s::integer[]) ORDER BY ended LIMIT %s

-- name: stored_messages
-- From the start each time, and not from a cursor: numbers may be committed out of order.
SELECT n, shard, reply_node, reply_ticket, message
FROM (
    SELECT *, sum(octet_length(message)) OVER (ORDER BY n ROWS UNBOUNDED PRECEDING) - octet_length(message) AS earlier
    FROM mail WHERE shard = ANY (%s::bigint[]) OR shard = %s::bigint ORDER BY n LIMIT %s
) AS oldest
WHERE earlier < %s::bigint ORDER BY n

-- name: stored_messages_for
SELECT n, message FROM mail WHERE shard = %s::bigint ORDER BY n

-- name: history
SELECT 'entry', n::bigint, NULL::text, NULL::bytea, record FROM journal WHERE serial = %(serial)s::bigint
UNION ALL SELECT 'checkpoint', invocation, step, NULL, record FROM checkpoints WHERE serial = %(serial)s::bigint
UNION ALL SELECT 'blob', 0, NULL, hash, coalesce(zstd, '') FROM blob_uses LEFT JOIN blobs USING (hash)
WHERE serial = %(serial)s::bigint
ORDER BY 2

-- name: journal
SELECT n, record FROM journal WHERE serial = %s::bigint AND n >= %s::bigint ORDER BY n LIMIT %s

-- name: find_turns
SELECT asked.*, turn.record
FROM (
    SELECT (item ->> 0)::bigint, (item ->> 1)::bigint, (item ->> 2)::bigint FROM json_array_elements(%s::json) AS item
) AS asked (serial, start, at_most), LATERAL (
    SELECT n, record FROM turns WHERE serial = asked.serial AND n >= asked.start ORDER BY n LIMIT asked.at_most
) AS turn
ORDER BY turn.n

-- name: find_checkpoints
SELECT found.* FROM json_array_elements(%s::json) AS item, LATERAL (
    SELECT serial, step, invocation, record FROM checkpoints
    WHERE serial = (item ->> 0)::bigint AND step = item ->> 1 AND invocation = (item ->> 2)::bigint LIMIT 1
) AS found

-- name: checkpoints
SELECT step, invocation, record FROM checkpoints
WHERE serial = %s::bigint AND (step, invocation) >= (%s, %s::bigint) ORDER BY step, invocation LIMIT %s

-- name: shared
SELECT serial, step, invocation, record FROM checkpoints WHERE key = %s AND status = 'completed' LIMIT 8

-- name: has_signal_key
SELECT 1 FROM signal_keys WHERE serial = %s::bigint AND key = %s

-- name: signal_keys
SELECT key FROM signal_keys WHERE serial = %s::bigint

-- name: blob
SELECT zstd FROM blobs WHERE hash = %s

-- name: rows
SELECT identity, record FROM {table} WHERE identity BETWEEN %s AND %s ORDER BY identity LIMIT %s

-- name: watched
SELECT identity, record FROM watches WHERE identity > %(after)s {conditions} ORDER BY identity LIMIT %(limit)s

-- name: get_record
SELECT record FROM records WHERE table_name = %s AND id = %s

-- name: scan_records
-- An id has at most 300 bytes, so none reaches past 76 of the last code point.
SELECT id, record FROM records
WHERE table_name = %(table)s AND id > %(after)s AND id >= %(prefix)s AND id < %(prefix)s || repeat(chr(1114111), 76)
ORDER BY id LIMIT %(limit)s

-- name: table_names
WITH RECURSIVE names (name) AS (
    SELECT min(table_name) FROM records
    UNION ALL SELECT (SELECT min(table_name) FROM records WHERE table_name > name) FROM names WHERE name IS NOT NULL
)
SELECT name FROM names WHERE name IS NOT NULL

-- name: enter
SELECT enter(%s, %s, %s, %s::integer)

-- name: renew
WITH renewed AS (UPDATE nodes SET lease_until = clock_timestamp() + %s WHERE id = %s AND state <> 'gone' RETURNING id)
SELECT EXISTS (SELECT FROM renewed), (extract(epoch FROM clock_timestamp()) * 1e6)::bigint, steady_offset FROM cluster

-- name: since_last_lease
SELECT (extract(epoch FROM clock_timestamp() - last) * 1e6)::bigint, steady_offset
FROM cluster, (SELECT max(lease_until) AS last FROM nodes WHERE id <> %s AND setup IS NOT NULL) AS leases

-- name: make_up_for_jump
WITH moved AS (
    UPDATE cluster SET steady_offset = steady_offset - %(jump)s WHERE steady_offset = %(offset)s RETURNING 1
), redated AS (
    UPDATE news SET at = clock_timestamp() WHERE at > clock_timestamp() AND EXISTS (SELECT FROM moved)
)
UPDATE nodes SET lease_until = clock_timestamp() + %(lease)s WHERE EXISTS (SELECT FROM moved) RETURNING id

-- name: declare
UPDATE nodes SET state = %s, setup = %s, workflows = %s::text[] WHERE id = %s AND state <> 'gone'
RETURNING pg_notify('mqttflow', 'roster 0')

-- name: declare_can_lead
UPDATE nodes SET can_lead = %s WHERE id = %s RETURNING pg_notify('mqttflow', 'roster 0')

-- name: survey
SELECT id, name, state, setup, can_lead, lease_until < clock_timestamp(),
       ARRAY(SELECT shard FROM shards WHERE node = nodes.id),
       ARRAY(SELECT shard FROM shards WHERE node = nodes.id AND crashed)
FROM nodes WHERE state <> 'gone' ORDER BY id

-- name: workflows_at_work
SELECT workflow FROM run_counts
WHERE status IN ('running', 'waiting')
  AND workflow IN (SELECT unnest(workflows) FROM nodes WHERE state = 'serving')
GROUP BY workflow HAVING sum(runs) > 0

-- name: claim
UPDATE shards SET node = %(me)s
WHERE EXISTS (SELECT FROM nodes WHERE id = %(me)s AND state = 'serving' FOR SHARE)
  AND shard = ANY (ARRAY(
      SELECT shard FROM shards WHERE node IS NULL AND shard BETWEEN %(first)s AND %(last)s
      ORDER BY shard LIMIT %(count)s FOR UPDATE SKIP LOCKED
  ))
RETURNING shard

-- name: release
UPDATE shards SET node = NULL, crashed = false WHERE node = %s AND shard = ANY (%s::integer[])
RETURNING pg_notify('mqttflow', 'roster 0')

-- name: leave
SELECT retire(%s, %s)

-- name: retire_expired
SELECT retire_expired(%s)

-- name: tidy
SELECT tidy()

-- name: listen
LISTEN mqttflow

-- name: broadcast
SELECT count(pg_notify('mqttflow_broadcast', piece)) FROM unnest(%s::text[]) AS piece

-- name: listen_to_broadcasts
LISTEN mqttflow_broadcast

-- name: editions
SELECT node, editions FROM writers

-- name: news
SELECT writers.node, writers.editions, news.edition, news.record
FROM writers
CROSS JOIN LATERAL (SELECT coalesce((%(seen)s::json ->> writers.node::text)::bigint, 0) AS edition) AS seen
LEFT JOIN news ON news.node = writers.node AND news.edition > seen.edition
WHERE writers.node <> %(me)s AND writers.editions <> seen.edition
ORDER BY news.n

-- name: is_used
SELECT NOT importing AND (EXISTS (SELECT FROM runs) OR EXISTS (SELECT FROM records)) FROM cluster

-- name: begin_import
BEGIN;
UPDATE cluster SET importing = true;
TRUNCATE runs, run_counts, run_terms, journal, checkpoints, turns, signal_keys, blobs, blob_uses, records, {row_tables};
COMMIT

-- name: end_import
UPDATE cluster SET importing = false, steady_offset = %s
