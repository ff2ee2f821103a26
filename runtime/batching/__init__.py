"""Joins concurrent calls into batches, and parts them again."""
