"""The server side of MQTT. It imports `packets`, `topics` and `runtime`, and nothing of amqtt.

In:  `link` takes packets from a socket in turns, and `connection` hands each to its `publisher` or `subscriber`.
     Their acknowledgements wait in `pending_acks`, which also keeps the engine's queue short. `intake` knows how far
     all input has been read, so that no timeout fires while a packet waits.
Out: `subscriptions` finds the receivers, and each `session` adds retained messages. Its `deliveries` sends what its
     `queues` hold to its `receiver`. `gateway` brings in what workflows publish.
`broker` holds what all connections share, and `session_store` is the part of that which survives a restart.

Workers are made with `asyncio.Task`, since a host's eager task factory would end one before it is registered. Numbers
in brackets name rules of the specification of MQTT 5.
"""
