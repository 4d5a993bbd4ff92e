"""Backups, erasure, retention and dead letters."""
