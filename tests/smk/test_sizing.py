"""How packs are cut, and how many nodes a job asks for."""

import random

import pytest

from kit.simulated_site import Site
from spineboard.campaign.inputs import InputFile
from spineboard.scheduler import plan, sizing
from spineboard.scheduler.sizing import ActiveJob, JobLimits, ReadyWork

HOUR = 3600
NODE = {"cpus_per_task": 128, "gpu": 4, "runtime": 240}
REGULAR = JobLimits.of(NODE | {"most_nodes": 128})
PREEMPT = JobLimits.of(NODE | {"most_nodes": 128, "charged_minutes": 120})


def work(node_hours, files=10**6, measured=True, growing=False):
    return ReadyWork(files, node_hours * HOUR, measured, growing)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("nodes", [1, 4])
def test_packs_hold_like_work_and_fit_the_wall_time(seed, nodes):
    chance, shape = random.Random(seed), JobLimits.of(NODE | {"most_nodes": nodes})
    sizes = sorted(int(1000 * 10 ** chance.random()) for _ in range(9000))
    packs = sizing.cut(shape, sizes, cost=1.0)
    assert [at for pack in packs for at in pack] == list(range(9000))
    hours = [sum(sizes[at] for at in pack) / 128 / nodes / HOUR for pack in packs]
    assert min(hours) > 2.8 and max(hours) < 3.65


def test_one_file_that_outweighs_all_the_rest_leaves_no_pack_empty():
    assert sizing.cut(JobLimits.of(NODE), [10**9] + [1] * 99, cost=1.0) == [range(1), range(1, 100)]
    assert sizing.cut(JobLimits.of(NODE), [], cost=None) == []


@pytest.mark.parametrize(
    ("shape", "left", "others", "nodes"),
    [
        pytest.param(REGULAR, work(94), [], 128, id="plenty"),
        pytest.param(REGULAR, work(94, files=6), [], 2, id="few long files"),
        pytest.param(REGULAR, work(0, files=0), [], 0, id="nothing"),
        pytest.param(REGULAR, work(0.01), [], 1, id="the last few"),
        pytest.param(REGULAR, work(0.01, growing=True), [], 0, id="too few converted"),
        pytest.param(REGULAR, work(0.2, growing=True), [], 1, id="enough converted"),
        pytest.param(
            REGULAR, work(0.2), [ActiveJob(1, HOUR, True)], 0, id="another job will do it"
        ),
        pytest.param(
            REGULAR, work(0.2), [ActiveJob(1, 60, True)], 1, id="that job is about to end"
        ),
        pytest.param(PREEMPT, work(94), [], 40, id="two hours for each node"),
        pytest.param(PREEMPT, work(94, measured=False), [], 1, id="a scout"),
        pytest.param(
            PREEMPT, work(94, measured=False), [ActiveJob(1, HOUR, True)], 0, id="one scout"
        ),
    ],
)
def test_a_job_asks_for_the_nodes_that_it_can_keep_busy(shape, left, others, nodes):
    assert sizing.nodes_to_submit(shape, left, others) == nodes


@pytest.mark.parametrize(
    ("shape", "left", "stays"),
    [
        (REGULAR, work(0, files=0), False),
        (REGULAR, work(0, files=0, growing=True), True),
        (REGULAR, work(0.01), True),
        (REGULAR, work(1, files=8), False),
        (REGULAR, work(1, files=8, growing=True), True),
        (PREEMPT, work(10), True),
        (PREEMPT, work(5), False),
    ],
)
def test_a_queued_job_stays_while_it_would_earn_its_charge(shape, left, stays):
    assert sizing.should_stay_queued(shape, left, 4, [ActiveJob(1, 3 * HOUR, True)]) == stays


def test_the_first_packs_to_start_are_of_both_stages_and_none_is_ahead_of_its_inputs():
    files = [InputFile(str(n), f"/in/{n}") for n in range(12)]
    stages = {"convert": files, "infer": files}
    cuts = {"convert": [range(6), range(6, 12)], "infer": [range(4), range(4, 8), range(8, 12)]}
    work = plan.PlannedWork(stages, reads={"convert": [], "infer": ["convert"]})
    packs = plan.RunPlan(work, cuts, shared=stages)
    order = sorted(packs.jobs, key=packs.priorities.get, reverse=True)
    assert order == ["convert-0001", "infer-0001", "convert-0002", "infer-0002", "infer-0003"]


@pytest.mark.parametrize("most_nodes", [1, 128])
def test_on_a_simulated_site_every_preempt_job_earns_its_charge(tmp_path, most_nodes):
    site = Site(3000, mean_seconds=600, most_nodes=most_nodes, charged_minutes=120, seed=0)
    jobs = site.run_to_the_end(tmp_path)
    assert len(jobs) > 1 and max(job.idle_share(2 * HOUR) for job in jobs) < 0.1
    assert site.calls.total() < 20 * 3000
