"""What the commands find out about a model, and how they show it."""
