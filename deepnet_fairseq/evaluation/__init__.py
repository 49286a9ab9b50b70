"""Translating raw text, and scoring translations."""
