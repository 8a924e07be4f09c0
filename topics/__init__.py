"""The topic contract: commands in, events out. It has no sockets and imports only `runtime`."""
