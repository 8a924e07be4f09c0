-- A whole commit is one call, so it costs one round trip and a node that pauses holds no lock.
-- Each JSON argument is an array of rows of the table that it is named after, or NULL for none.

CREATE FUNCTION purge(purged bigint[], at_most integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    part text;
    deleted integer;
    unused bytea[];
BEGIN
    FOREACH part IN ARRAY '{signal_keys, turns, checkpoints, journal}'::text[] LOOP
        EXECUTE format(
            'DELETE FROM %1$I WHERE ctid = ANY (ARRAY(SELECT ctid FROM %1$I WHERE serial = ANY ($1) LIMIT $2))', part
        ) USING purged, at_most;
        GET DIAGNOSTICS deleted = ROW_COUNT;
        at_most := at_most - deleted;
    END LOOP;
    IF at_most IS NULL AND EXISTS (SELECT FROM blob_uses WHERE serial = ANY (purged)) THEN
        PERFORM pg_advisory_xact_lock('blobs'::regclass::oid::bigint);
        WITH ended AS (DELETE FROM blob_uses WHERE serial = ANY (purged) RETURNING hash)
        SELECT array_agg(hash) INTO unused FROM ended;
        DELETE FROM blobs WHERE hash = ANY (unused) AND NOT EXISTS (SELECT FROM blob_uses u WHERE u.hash = blobs.hash);
    END IF;
END $$;

CREATE FUNCTION commit_batch(
    me bigint, commit_number bigint, last_number bigint, changes_runs boolean, new_news bytea,
    removed_runs bigint[], new_runs json, new_counts json, new_journal json, new_checkpoints json, new_turns json,
    new_signal_keys json, blob_hashes bytea[], blob_data bytea[], new_blob_uses json,
    new_records json, new_rows json, new_mail json, handled_mail bigint[], purged bigint[], trimmed json
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    this_edition bigint;
    part record;
BEGIN
    -- The fence. A takeover sets `fenced` in this row, so it comes wholly before or wholly after this commit.
    -- `last_number` differs if a failover has lost commits, on which this one would build.
    UPDATE writers SET committed = commit_number, editions = editions + changes_runs::integer
    WHERE node = me AND NOT fenced AND voided < commit_number AND committed = last_number
    RETURNING editions INTO this_edition;
    IF NOT FOUND THEN
        RAISE 'the lease of this node has passed on' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;

    IF removed_runs IS NOT NULL THEN
        DELETE FROM runs WHERE serial = ANY (removed_runs);
    END IF;
    IF new_runs IS NOT NULL THEN
        INSERT INTO runs SELECT * FROM json_populate_recordset(NULL::runs, new_runs)
        ON CONFLICT (serial) DO UPDATE
        SET (status, updated_at, due, due_at, ended, record) =
            (excluded.status, excluded.updated_at, excluded.due, excluded.due_at, excluded.ended, excluded.record);
    END IF;
    IF new_counts IS NOT NULL THEN
        INSERT INTO run_counts SELECT * FROM json_populate_recordset(NULL::run_counts, new_counts)
        ON CONFLICT (workflow, status, slot) DO UPDATE SET runs = run_counts.runs + excluded.runs;
    END IF;
    IF new_journal IS NOT NULL THEN
        INSERT INTO journal SELECT * FROM json_populate_recordset(NULL::journal, new_journal)
        ON CONFLICT (serial, n) DO UPDATE SET (kind, record) = (excluded.kind, excluded.record);
    END IF;
    IF new_checkpoints IS NOT NULL THEN
        INSERT INTO checkpoints SELECT * FROM json_populate_recordset(NULL::checkpoints, new_checkpoints)
        ON CONFLICT (serial, step, invocation) DO UPDATE SET (status, record) = (excluded.status, excluded.record);
    END IF;
    IF new_turns IS NOT NULL THEN
        INSERT INTO turns SELECT * FROM json_populate_recordset(NULL::turns, new_turns)
        ON CONFLICT (serial, n) DO UPDATE SET record = excluded.record;
    END IF;
    IF new_signal_keys IS NOT NULL THEN
        INSERT INTO signal_keys SELECT * FROM json_populate_recordset(NULL::signal_keys, new_signal_keys)
        ON CONFLICT DO NOTHING;
    END IF;
    IF new_blob_uses IS NOT NULL THEN
        -- Otherwise another node could purge a blob that this commit has found and begun to use.
        PERFORM pg_advisory_xact_lock('blobs'::regclass::oid::bigint);
        INSERT INTO blobs SELECT * FROM unnest(blob_hashes, blob_data) ON CONFLICT DO NOTHING;
        INSERT INTO blob_uses SELECT * FROM json_populate_recordset(NULL::blob_uses, new_blob_uses)
        ON CONFLICT DO NOTHING;
    END IF;

    -- In these two, a row without a record is deleted.
    IF new_records IS NOT NULL THEN
        WITH given AS (SELECT * FROM json_populate_recordset(NULL::records, new_records)),
        deleted AS (
            DELETE FROM records r USING given g WHERE g.record IS NULL AND (r.table_name, r.id) = (g.table_name, g.id)
        )
        INSERT INTO records SELECT * FROM given WHERE given.record IS NOT NULL
        ON CONFLICT (table_name, id) DO UPDATE SET record = excluded.record;
    END IF;
    FOR part IN SELECT * FROM json_each(new_rows) LOOP
        EXECUTE format(
            'DELETE FROM %1$I WHERE identity = ANY (ARRAY(SELECT identity FROM json_populate_recordset(NULL::%1$I, $1)))',
            part.key
        ) USING part.value;
        EXECUTE format(
            'INSERT INTO %1$I SELECT * FROM json_populate_recordset(NULL::%1$I, $1) WHERE record IS NOT NULL', part.key
        ) USING part.value;
    END LOOP;

    IF handled_mail IS NOT NULL THEN
        DELETE FROM mail WHERE n = ANY (handled_mail);
    END IF;
    IF new_mail IS NOT NULL THEN
        FOR part IN
            WITH sent AS (
                INSERT INTO mail (shard, reply_node, reply_ticket, message)
                SELECT shard, reply_node, reply_ticket, message
                FROM json_populate_recordset(NULL::mail, new_mail) WITH ORDINALITY ORDER BY ordinality
                RETURNING shard
            )
            SELECT DISTINCT coalesce(shards.node, -sent.shard) AS node FROM sent LEFT JOIN shards USING (shard)
        LOOP
            IF part.node <> me AND part.node > 0 THEN
                PERFORM pg_notify('mqttflow', 'mail ' || part.node);
            END IF;
        END LOOP;
    END IF;
    IF new_news IS NOT NULL THEN
        INSERT INTO news (node, edition, record) VALUES (me, this_edition, new_news);
        PERFORM pg_notify('mqttflow', 'news ' || me);
    END IF;

    FOR part IN SELECT * FROM json_to_recordset(trimmed) AS t (serial bigint, at_most integer) LOOP
        PERFORM purge(ARRAY[part.serial], part.at_most);
    END LOOP;
    IF purged IS NOT NULL THEN
        PERFORM purge(purged, NULL);
    END IF;
END $$;
