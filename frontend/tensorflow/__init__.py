"""Reads GraphDefs, MetaGraphs and SavedModels."""
