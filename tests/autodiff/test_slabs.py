"""A tape's saved states share a few allocations."""

from itertools import pairwise
from unittest import mock

from tilec.runtime import get_device
from tilec.warp.host.tape.slabs import ALIGNMENT, Slabs


def test_states_lie_apart_in_few_allocations():
    device, slabs = get_device(), Slabs()
    with mock.patch.object(device, "allocate", wraps=device.allocate) as allocate:
        states = [slabs.take(device, 1200 if step % 50 else 9000, None) for step in range(200)]
    assert allocate.call_count <= 10
    assert sum(call.args[0] for call in allocate.call_args_list) <= 2 * sum(state.size + ALIGNMENT for state in states)
    ordered = sorted(states, key=lambda state: state.address)
    assert all(first.address + first.size <= second.address for first, second in pairwise(ordered))
