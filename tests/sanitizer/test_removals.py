"""A quick slice of `make removals`."""

from removals import Subject, removals


def test_removing_a_barrier_of_the_softmax_is_noticed():
    findings = [finding for _, finding in removals(Subject("softmax", "sm_80", "specialised"))]
    assert findings
    assert all(finding and finding.startswith("race") for finding in findings)


def test_removing_the_wait_or_the_barrier_inside_a_pipeline_is_noticed():
    found = {site.call: finding for site, finding in removals(Subject("linear_relu", "sm_80", "specialised"))}
    assert {"hw::cp_async_wait<Stages - 2>()", "hw::sync_block()"} <= found.keys()
    assert all(found.values())


def test_removing_a_wait_or_the_barrier_within_a_cluster_is_noticed():
    subject = Subject("warp_gemm", "sm_90a", "specialised")
    sites = [site for site in subject.sites() if "sync_cluster" in site.call or "empty(" in site.call]
    assert len(sites) == 3
    assert all(subject.without(site) for site in sites)
