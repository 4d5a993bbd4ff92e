"""The routes that take events."""
