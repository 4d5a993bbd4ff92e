"""What can be wrong with a run or a job."""
