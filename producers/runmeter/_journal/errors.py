class JournalError(Exception):
    """A journal is missing, damaged or in use, or cannot be replayed as asked. The message says which."""


class ReplayStopped(SystemExit):
    """Ends a replay that must not go on. As an exit, it passes the job's `except Exception`."""
