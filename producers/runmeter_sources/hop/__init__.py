"""Apache Hop's logging rows, execution folders and console logs."""
