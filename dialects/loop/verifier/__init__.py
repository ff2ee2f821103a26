"""Refuses IR of the loop level that no backend could emit."""
