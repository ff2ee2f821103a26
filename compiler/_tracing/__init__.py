"""The tracer: a second frontend, from Python functions to the tf dialect. Private."""
