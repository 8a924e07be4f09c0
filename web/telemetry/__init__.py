"""Metrics and spans, made from committed batches only, so that a replay or a failed commit counts nothing.

It imports `runtime`. `figures` counts, `prometheus` renders, and `spans` needs the extra `otel`.
"""
