"""`graphkiln run --records`: streams files of records through a model."""
