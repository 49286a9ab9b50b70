"""Writing a model in a form that needs no plugin."""
