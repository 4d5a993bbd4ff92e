"""Decode, fold and store events: the workers and the HTTP gateway."""
