"""The `runmeter` command."""
