"""What `runmeter doctor` checks of a deployment."""
