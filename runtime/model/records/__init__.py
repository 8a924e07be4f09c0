"""What a store keeps of a run, and the parts that all records share.

A `Run`, the run record, sums up one execution. Its journal lists, in order, every `Entry` (entries.py) that its code
was given; a replay of them rebuilds it. What the code asked for in return is in its `Checkpoint`s. A `Row` belongs to
no single run; most kinds are in rows.py. A row's `TABLE` is its name on disk and in SQL, which never changes
("tickets", "mail", "notes").

Records are stored as arrays, so a field's place is part of the format: add fields at the end, with a default. An
`Entry` ends with the fields of `Timing`. Times are microseconds: `*_at` on the wall clock, `steady` and `due` on the
steady one. Others import them all from here.
"""

from ..status import Status as Status
from .checkpoints import *  # noqa: F403
from .parts import *  # noqa: F403
from .run import *  # noqa: F403
