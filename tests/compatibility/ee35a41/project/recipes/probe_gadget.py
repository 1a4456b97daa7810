import json
import os

import cog
import gadget

status = "passed" if gadget.answer == 42 and cog.teeth else "failed"
for name in json.loads(os.environ["JAXBUILD_PROBE"])["reports"]:
    print("jaxbuild-check", json.dumps({"name": name, "status": status}))
