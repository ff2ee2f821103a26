"""Recurrent layers, their cells, and the loop that runs them."""
