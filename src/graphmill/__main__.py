import sys

from graphmill.cli.main import main

sys.exit(main())
