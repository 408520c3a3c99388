import sys

from sra_patch.cli import main

sys.exit(main())
