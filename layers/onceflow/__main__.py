import sys

from onceflow.cli import main

sys.exit(main())
