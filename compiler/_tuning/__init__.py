"""`graphkiln.compile(tune=SECONDS)`: times other schedules on this machine, and keeps those that win."""
