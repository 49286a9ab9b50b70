"""`fairseq-train --packed`: one shape for every batch, flat weights, and compiled layers."""
