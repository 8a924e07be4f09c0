"""Example workflows. They ship as `mqttflow.examples`, for `mqttflow demo`, and import only public names."""
