"""Host ops that decode records."""
