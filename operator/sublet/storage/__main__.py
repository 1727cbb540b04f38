"""`python -m sublet.storage ROOT COMMAND [JSON]`."""

import json
import sys
from pathlib import Path

from sublet.storage import helper, server

root, command, given = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3] if sys.argv[3:] else "{}")
if command == "serve":
    server.main(root)
elif command == "stay":
    helper.stay(root, **given)
else:
    sys.exit(helper.run(root, command, given))
