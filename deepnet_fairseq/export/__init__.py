"""Writing a model that needs no plugin: for stock fairseq, CTranslate2 or Hugging Face."""
