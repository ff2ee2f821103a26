"""Questions that passes ask of the IR. None changes it."""
