"""The engine's topics on an existing broker. It imports `topics` and `runtime`.

`bridge.py` keeps one `link.py` connected. In: `subscriptions.py`, `copies.py`, `reader.py`. Out: `outbox.py` for what
runs publish, and `events.py`, with `backlog.py` as its memory, for the retained events.
"""
