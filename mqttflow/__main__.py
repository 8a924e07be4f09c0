"""`python -m mqttflow`, for where the command is not on `PATH`."""

from .cli import main

main()
