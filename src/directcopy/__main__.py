"""`python -m directcopy`, which is also what `torchrun -m directcopy` starts."""

import sys

from directcopy.cli import main

if __name__ == "__main__":
    sys.exit(main())
