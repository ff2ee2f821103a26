"""Applies mixed precision, and chooses it by measuring on the user's samples."""
