"""Answers for pages and commands, within limits."""
