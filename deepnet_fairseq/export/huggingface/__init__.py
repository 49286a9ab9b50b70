"""Exports for Hugging Face's `transformers`. Only code that needs it imports these modules."""
