"""The ways in: MQTT and HTTP."""
