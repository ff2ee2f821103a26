"""What outlives a call: variables, queues, readers and random counters."""
