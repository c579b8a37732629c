"""A cluster's shared memory: the sketch is clean as written, and is caught at the right lines without a piece of it."""

import re

import pytest
from sketches import fault, lines, run

RING = """
const u32 next = (blockIdx.x + 1) % 3, word = 100 * blockIdx.x + t; if (t == 0) mbarrier_init(bar, 1);
[[fence: fence_mbarrier_init();]]
[[arrive: cluster_arrive();]] [[wait: cluster_wait();]] sync_block();
store_async_in<1>(next, base + 4 * t, &word, bar);
[[expect: if (t == 0) mbarrier_arrive_expect(bar, 256);]]
[[receive: mbarrier_wait_for_cluster(bar, 0);]]
[[read: a[blockIdx.x * 64 + t] = s[63 - t];]]
"""


def sketch(*missing, edit=("", "")):
    return re.sub(r"\[\[(\w+): (.*?)\]\]", lambda piece: "" if piece[1] in missing else piece[2], RING).replace(*edit)


@pytest.mark.parametrize("reverse", [False, True])
def test_each_block_gets_what_the_one_before_it_stored(reverse):
    a = run(sketch(), sanitize=True, reverse=reverse, blocks=3, cluster=3)
    assert a[:192].tolist() == [100 * sender + 63 - thread for sender in (2, 0, 1) for thread in range(64)]


@pytest.mark.parametrize(
    ("body", "words", "where"),
    [
        (sketch("arrive", "wait"), "is not initialised", [4]),
        (sketch("arrive"), "without arriving", [3]),
        (sketch("fence"), "with no fence since its init", [4]),
        (sketch("expect"), "threads 0-63 wait at an mbarrier", [6]),
        (sketch("receive", "read"), "ends without waiting for this st.async", [4]),
        (sketch(edit=("store_", "if (blockIdx.x == 2) return; store_")), "block 2, which has ended", [4]),
        (sketch(edit=("(next,", "(3,")), "no block of rank 3", [4]),
        (sketch(edit=("4 * t", "4 * t + 2")), "aligned to 4 bytes", [4]),
        (sketch(edit=("a[blockIdx.x * 64 + t] = s[63", "a[blockIdx.x * 64 + t] = s[64")), "uninitialised read", [7]),
        (sketch(edit=("if (t == 0) mbarrier_arrive_e", "s[t] = 0; if (t == 0) mbarrier_arrive_e")), "race", [5, 4]),
    ],
)
def test_a_fault_is_found_at_its_lines(body, words, where):
    found = fault(body, sanitize=True, blocks=3, cluster=3)
    assert words in str(found)
    assert sorted(lines(found.findings[0])) == sorted(where)


def test_a_read_before_the_wait_races_with_the_block_that_sent():
    found = fault(
        sketch(edit=("mbarrier_wait_for", "a[192] = s[0]; mbarrier_wait_for")), sanitize=True, blocks=3, cluster=3
    )
    assert "race on element 0 of `s`" in str(found) and "an st.async of thread 0 of block 2 writes it" in str(found)
