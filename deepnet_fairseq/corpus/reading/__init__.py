"""The one reader of users' text, in every format, for `prepare`, `translate` and `score`."""
