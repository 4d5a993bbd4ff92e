"""Alerts and notices, queued and sent at least once."""
