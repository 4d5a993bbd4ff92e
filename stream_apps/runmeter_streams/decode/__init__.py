"""Payloads to checked and masked columns."""
