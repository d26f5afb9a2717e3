"""What everything else builds on: nested arrays, child processes and the machine's limits."""
