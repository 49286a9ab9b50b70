"""`python -m deepnet_fairseq` is the `deepnet` command."""

import sys

from .cli.main import main

if __name__ == "__main__":
    sys.exit(main())
