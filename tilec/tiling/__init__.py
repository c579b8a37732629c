"""The choices that are the compiler's and not the author's.

schedule    the step that gives each kernel its `Schedule`
threads     how many compute threads, and which instructions they may use
stages      how many stages each pipeline has
"""

from tilec.ir import Schedule
from tilec.tiling.schedule import Rehearsal, choose_schedule, propose_schedule

__all__ = ["Rehearsal", "Schedule", "choose_schedule", "propose_schedule"]
