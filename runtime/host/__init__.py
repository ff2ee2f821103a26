"""The ops that run in Python, and how a host call finds them."""
