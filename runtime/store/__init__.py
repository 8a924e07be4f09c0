"""What is kept (`records`), one commit's writes (`batch`), and the boundary that the engine sees (`base`).

`opening` chooses the store behind it: `lmdb` with its `lmdb_*` parts, or `postgres/`. Nothing here imports the pump.
"""
