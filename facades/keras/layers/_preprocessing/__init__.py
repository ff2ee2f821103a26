"""Layers that prepare text, categories, images and audio."""
