"""The server side of MQTT 3.1.1. It imports `topics` and `runtime`, and nothing of amqtt.

In:  `link` cuts bytes into packets, and `connection` hands each to its `publisher` or `subscriber`.
     Their acknowledgements wait in `receipts` until it is safe to send them.
Out: `sessions` finds the subscribers, each `session` sends what its `queues` hold, and `snapshots` adds retained
     messages. `gateway` brings in what workflows publish.
`hub` holds what all connections share, and `ledger` is the part of that which survives a restart.

Workers are made with `asyncio.Task`, since a host's eager task factory would end one before it is noted.
"""
