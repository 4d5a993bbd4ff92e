"""The routes that need the admin token."""
