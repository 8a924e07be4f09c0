"""The engine's topics on an existing broker. It imports `topics` and `runtime`.

`bridge` keeps one `link` connected, through `client` and with `backoff`. In: `subscriptions`, `copies`, `reader`.
Out: `outbox` for what runs publish, and `events`, with `backlog` as its memory, for the retained events.
`loopback` and `retain_flags` find out what the broker does not say. Only a cluster needs `clustered` and `roll_call`.
"""
