import gadget
from expected import ANSWER

assert gadget.answer == ANSWER
