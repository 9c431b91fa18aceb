import sys

from ssl_trainers.cli.main import main

sys.exit(main())
