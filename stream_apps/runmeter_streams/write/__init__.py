"""A decoded batch into the tables, with the checks that need the store."""
