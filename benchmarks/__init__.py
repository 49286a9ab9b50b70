"""Speed and memory against the peers. Run `python -m benchmarks --help` in the checkout."""

from _deepnet_fairseq_hook import limit_spinning

# As in every command.
limit_spinning()
