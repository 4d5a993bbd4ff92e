"""`runmeter exec`: any program as a run."""
