"""`python -m quantcli`."""

import sys

from quantcli.cli import main

if __name__ == "__main__":
    sys.exit(main())
