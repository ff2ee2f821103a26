"""What ops need to run outside a compiled function: their code, and the process's state."""
