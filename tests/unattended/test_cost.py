"""The meter, the prices and the forecast. The cluster is SIMULATED."""

import pytest

from kit.simulated_costs import MeteredSite
from spineboard.node.time_accounting import TimeAccount
from spineboard.site import price


@pytest.mark.parametrize(
    ("qos", "nodes", "cpus", "gpus", "expected"),
    [
        ("regular_1", 128, 256, 0, (1, 0)),
        ("gpu_regular", 127, 128, 4, (1, 0)),
        ("gpu_regular", 128, 128, 4, (0.5, 0)),
        ("gpu_shared", 1, 32, 1, (0.25, 0)),
        ("shared", 1, 32, 0, (0.125, 0)),
        ("gpu_preempt", 4, 128, 4, (0.25, 7200)),
        ("preempt", 1, 256, 0, (0.5, 7200)),
    ],
)
def test_a_job_has_its_qos_s_price(qos, nodes, cpus, gpus, expected):
    assert price(qos, nodes, cpus, gpus) == expected


def test_every_second_of_a_slot_is_booked_once():
    now = [10]
    meter = TimeAccount(0, lambda: now[0])
    meter.slots = 2

    def after(seconds, event, *args):
        now[0] += seconds
        event("a", *args)

    after(0, meter.begin, 800)
    after(0, meter.progress, 2, 8)
    after(2, meter.batch_begins)
    after(4, meter.batch_done, True)
    after(0, meter.progress, 4, 8)
    after(0, meter.batch_begins)
    after(6, meter.crashed)
    after(0, meter.process_starts)
    after(20, meter.batch_begins)
    after(2, meter.batch_done, False)
    after(0, meter.batch_begins)
    after(4, meter.batch_done, True)
    after(0, meter.batch_begins)
    after(8, meter.end)
    reading = meter.read()
    spent = {"start": 10, "around": 1, "batches": 4, "open": 0, "crashes": 14, "redone": 4}
    assert (reading["seconds"], reading["events"], reading["size"]) == (spent, 2, 200)


def test_a_pilot_s_crashes_idle_slots_and_least_charge_are_not_scaled_up(tmp_path):
    site = MeteredSite(2000, 600, 1, "preempt", seed=1)
    error, in_proportion = site.errors_after_pilot(tmp_path, size=20, lossy_share=0.05)
    assert abs(error) < 0.2 and in_proportion > 1


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "nodes", "qos"), [(600, 1, "regular"), (2000, 4, "preempt")])
def test_the_forecast_is_within_15_percent_once_5_percent_is_done(tmp_path, seconds, nodes, qos):
    result = MeteredSite(2000, seconds, nodes, qos, seed=1).forecast_and_outcome(tmp_path)
    assert abs(result.cost_error) < 0.15
    assert result.counted == pytest.approx(result.charged)
