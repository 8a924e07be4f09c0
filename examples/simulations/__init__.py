"""Simulated devices for the examples. Each module runs its example against a real server over MQTT."""
