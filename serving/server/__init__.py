"""The server behind `graphkiln serve`. Nothing here is public."""
