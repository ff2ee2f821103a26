"""Derivatives and vectorisation: the `gk` ops that ask for them, and each primitive's rules.

The package is private: its names may change in any release.
"""
