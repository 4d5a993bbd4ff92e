"""From the spool on the job's disk to the server or Kafka."""
