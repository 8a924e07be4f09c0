"""Real servers under real faults. `kills`, `soak` and `fuzz` are the long forms: run each with `python -m`."""
