"""Other tools' logs as events."""
