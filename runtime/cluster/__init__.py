"""Makes a runtime one of several nodes on a PostgreSQL store. It is imported only for such a store.

`node` puts the parts together. `lease` keeps the node alive in the others' eyes, `sharing` takes and
hands over shards, `relay` forwards commands to the holders of their runs, `office` runs the leader's
duty, `newsdesk` shows other nodes' changes here, and `pacing` keeps busy steps from starving all that.
`migration` fills a database from an LMDB folder.
"""
