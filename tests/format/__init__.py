"""A store from this format, which every later version must open and finish. `python -m tests.format.make` writes it."""
