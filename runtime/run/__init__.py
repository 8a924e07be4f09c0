"""The inside of one run: a state machine without I/O. Journal entries go in, operations come out."""
