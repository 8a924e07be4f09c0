"""Generated workflows on the real engine and LMDB, under virtual time and seeded faults.

`python -m tests.simulation --seed N` repeats one schedule exactly; `make soak` runs 100,000.
"""
