"""What runs a Hugging Face export. Only code that needs `transformers` imports these modules."""
