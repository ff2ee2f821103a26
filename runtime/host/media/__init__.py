"""Host ops on encoded images and sound."""
