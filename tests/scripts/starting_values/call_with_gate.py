"""Calls the named graph once."""

import sys

from gates import GRAPHS
from small_host import batch, make

make(GRAPHS[sys.argv[1]])(batch())
