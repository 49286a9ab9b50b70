"""What only recipes in bash, and the folders of earlier releases, need."""
