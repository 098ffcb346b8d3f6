"""The MQTT topics."""
