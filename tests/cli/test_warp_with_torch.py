"""Warp's host beside torch, on a GPU or under the emulator's pretence of one."""

import pytest

PROGRAM = """
import pytest, torch
import warp as wp

@wp.kernel
def double(x: wp.array[float]):
    x[wp.tid()] *= 2.0

t, total = torch.zeros(4, device="cuda"), wp.zeros(1)
a, order, summed = wp.from_torch(t), torch.arange(3, -1, -1, device="cuda"), wp.to_torch(total)
ramp = order.float()
for own_stream in (None, wp.Stream()):
    t.zero_(), total.zero_()
    torch.cuda.synchronize()
    with wp.ScopedStream(own_stream), torch.cuda.stream(wp.stream_to_torch()):
        with wp.ScopedCapture() as capture:
            t += ramp
            wp.launch(double, 4, [a])
            turned = t[order] + 1
            t.copy_(turned)
            summed += 1
            with pytest.raises(RuntimeError, match="graph"):
                a.numpy()
            with pytest.raises(RuntimeError, match="graph"):
                wp.utils.array_sum(a)
        assert t.tolist() == [0, 0, 0, 0]
        wp.capture_launch(capture.graph)
        wp.capture_launch(capture.graph)
        assert t.tolist() == [15, 13, 11, 9] and total.list() == [2]

weights = torch.arange(6.0, device="cuda", dtype=torch.float64, requires_grad=True).reshape(3, 2).T
copied = wp.array(weights, dtype=wp.vec3)
assert copied.numpy().tolist() == weights.tolist()
a.assign(ramp.bfloat16())
assert t.tolist() == [3, 2, 1, 0]
"""


def test_a_graph_holds_torchs_work_and_arrays_copy_its_tensors(tilec, write):
    pytest.importorskip("torch")
    write("go.py", PROGRAM)
    tilec("run", "go.py")


@pytest.mark.gpu
def test_torchs_work_on_the_default_stream_is_not_left_out_of_a_graph(tilec, write):
    program = """
        import pytest, torch
        import warp as wp

        t = torch.zeros(4, device="cuda") + 1
        with pytest.raises(RuntimeError, match="captur"), wp.ScopedCapture():
            t + 1
    """
    write("go.py", program)
    tilec("run", "go.py")
