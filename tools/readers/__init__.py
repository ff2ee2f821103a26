"""Reads the values of inputs."""
