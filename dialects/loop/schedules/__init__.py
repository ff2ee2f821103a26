"""Schedules: all that is chosen about a kernel's code, as data in the attribute `loop.schedule`."""
