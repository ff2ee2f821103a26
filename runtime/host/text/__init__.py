"""Host ops on strings."""
