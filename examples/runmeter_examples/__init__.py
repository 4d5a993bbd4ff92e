"""Example jobs, which `runmeter up --demo` runs on generated data."""
