"""The server side of MQTT 3.1.1. It imports `topics` and `runtime`, and nothing of amqtt.

In:  `link` cuts bytes into packets, `connection` answers them, and `publisher` takes each PUBLISH
     to the engine or to subscribers and acknowledges it when it is safe.
Out: `sessions` finds the subscribers, each `session` queues for one, and `snapshots` adds retained messages.
`hub` holds what all connections share, and `ledger` is the part of that which survives a restart.
"""
