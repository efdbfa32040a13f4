"""What onceflow keeps in the table, the bucket, the queues and the schedule group, and in what form."""
