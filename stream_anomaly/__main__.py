import sys

from stream_anomaly.cli import main

sys.exit(main())
