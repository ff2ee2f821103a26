"""What a trace calls, or is bound to: other traces, compiled models, Python and instances."""
