import sys

from ctxexp.cli import main

sys.exit(main())
