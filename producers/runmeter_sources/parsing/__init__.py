"""The ways in which rows are written as text, whichever tool they come from."""
