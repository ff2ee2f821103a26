"""Compiled models on disk: the cache, and what it shares with .kiln files."""
