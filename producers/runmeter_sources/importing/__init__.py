"""Read files and tables and send their events: the only part of this package that does I/O."""
