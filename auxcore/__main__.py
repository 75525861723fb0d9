"""``python -m auxcore``."""

import sys

from auxcore.cli import main

if __name__ == "__main__":
    sys.exit(main())
