-- Joining, leaving and taking over. As with commits, each is one call.

CREATE FUNCTION enter(me bigint, my_name text, lease interval) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    my_slot integer;
BEGIN
    PERFORM pg_advisory_xact_lock('nodes'::regclass::oid::bigint);
    SELECT min(free) INTO my_slot FROM generate_series(0, 1024) AS free
    WHERE free NOT IN (SELECT slot FROM nodes WHERE state <> 'gone' AND id <> me);
    INSERT INTO nodes VALUES (me, my_name, my_slot, 'joining', NULL, clock_timestamp() + lease)
    ON CONFLICT (id) DO UPDATE SET (slot, state, lease_until) = (excluded.slot, excluded.state, excluded.lease_until);
    INSERT INTO writers (node) VALUES (me) ON CONFLICT (node) DO UPDATE SET fenced = false;
    NOTIFY mqttflow, 'roster 0';
    RETURN my_slot;
END $$;

CREATE FUNCTION retire(who bigint, has_crashed boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE nodes SET state = 'gone' WHERE id = who;
    UPDATE writers SET fenced = true WHERE node = who;  -- This waits for a commit that is under way.
    UPDATE shards SET node = NULL, crashed = has_crashed WHERE node = who;
    NOTIFY mqttflow, 'roster 0';
END $$;

CREATE FUNCTION disconnect(name_start text) RETURNS void LANGUAGE sql AS $$
    SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE starts_with(application_name, name_start)
      AND datname = current_database() AND usename = session_user AND pid <> pg_backend_pid()
$$;

CREATE FUNCTION retire_expired(me bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    expired nodes;
BEGIN
    FOR expired IN
        SELECT * FROM nodes WHERE state <> 'gone' AND id <> me AND lease_until < clock_timestamp()
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        PERFORM disconnect(expired.name);  -- It may have been paused while it had the application's tables locked.
        PERFORM retire(expired.id, true);
    END LOOP;
END $$;

CREATE FUNCTION tidy() RETURNS void LANGUAGE sql AS $$
    DELETE FROM news WHERE at < now() - interval '1 minute';
    WITH forgotten AS (DELETE FROM nodes WHERE state = 'gone' AND lease_until < now() - interval '1 day' RETURNING id)
    DELETE FROM mail WHERE shard IN (SELECT -id FROM forgotten);
$$;
