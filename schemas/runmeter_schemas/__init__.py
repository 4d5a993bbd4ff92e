"""The event model, its wire formats and its limits."""
