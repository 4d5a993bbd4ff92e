"""The server: its HTTP routes, and the process that runs them beside the workers and the watch."""
