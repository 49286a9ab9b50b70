"""Fetching, reading, cleaning and segmenting text."""
