"""Record what a job does."""
