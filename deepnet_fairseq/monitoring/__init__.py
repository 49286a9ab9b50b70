"""Measuring a model's health, and watching it while it trains."""
