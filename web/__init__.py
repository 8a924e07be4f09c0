"""REST, server-sent events, WebSocket, the dashboard and telemetry. It imports `topics` and `runtime`.

A request passes `gate` (origin and login), finds its handler in `routes`, and is checked there by `rights`.
Importing this package loads nothing: use `app`, and `server` to give it a port.
"""
