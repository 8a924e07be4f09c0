"""Every use of amqtt's internals, one concern a module. It imports `mqtt`, `topics` and `runtime`.

`lifecycle.adopt` gives one broker instance a subclass with the overrides; nothing is patched process-wide. amqtt
keeps the configuration, TLS set-up and plugins. Each fault that an override mends has a test in
tests/broker_plugin/test_amqtt_faults.py, which can also be run against amqtt alone.
"""
