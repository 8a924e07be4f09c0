"""What the engine does for runs, one module each. It may import `runs` and all below it.

`timers` wakes runs, `schedules` and `run_triggers` start them, `locks` and `allowances` queue them, and `retention`
removes those that have ended. `updates`, `queries`, `operating` and `bulk` handle further commands. `devices/` serves
devices, and `tasks/` remote workers.
"""
