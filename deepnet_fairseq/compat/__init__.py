"""What fits the plugin into fairseq where no extension point serves."""
