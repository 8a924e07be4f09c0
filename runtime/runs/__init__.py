"""A run's life, from its start to its end. It may import `steps` and all below it.

`commands`, `outcomes` and `atomics` handle messages. `driver` turns those into journal entries for a run in the
`cache`, and carries out what its code asks for. `replays` and `recovery` bring a run back into memory, `ending` and
`continuing` close it, and `summaries` sums it up for the commit. `pausing` holds it still, `resuming` reopens it, and
`rerunning` takes it back. `places` and `admission` are its side of a `Limit`, and `containment` blocks a damaged one.
The parts above the driver subclass `RunComponent`.
"""
