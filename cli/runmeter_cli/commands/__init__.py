"""One module a command, each with a `command`. Heavy imports wait until the command runs."""
