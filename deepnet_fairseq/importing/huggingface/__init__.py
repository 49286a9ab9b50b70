"""Taking in a folder of `transformers`: its model as a checkpoint, and its tokeniser as data."""
