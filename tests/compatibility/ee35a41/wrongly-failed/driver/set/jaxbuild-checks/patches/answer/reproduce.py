import sys

import gadget

if sys.argv[1] == "fault" and gadget.answer != 42:
    sys.exit("FAULT: not 42")
