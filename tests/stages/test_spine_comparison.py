"""Which differences between runs follow a setting, and which are noise."""

import numpy as np
import pytest

from spineboard.formats.spine_hdf5 import Field
from spineboard.stages.spine.shim.crashes import is_grave
from spineboard.stages.spine.witness import changed_fields, fields_that_follow

NAN = float("nan")


def runs(*values):
    arrays = [np.atleast_1d(value) for value in values]
    return [{(0, "key.field"): Field(f"{array.dtype} {array.shape}", array)} for array in arrays]


@pytest.mark.parametrize(
    ("one", "other", "follows"),
    [
        ([1.0, 1.0, 1.0], [1.0], False),
        ([NAN, NAN, NAN], [NAN], False),
        ([NAN, NAN, NAN], [1.0, 1.0, 1.0], True),
        ([1, 1, 1], [1.0, 1.0, 1.0], True),
        (["cm"] * 3, ["px"] * 3, True),
        # With no noise, the least difference counts.
        ([1.7e9] * 3, [1.7e9 + 1] * 3, True),
        ([1.0, 1.000001, 1.0], [1.00002] * 3, False),
        ([1.0, 1.01, 0.99], [1.03, 1.02, 1.04], False),
        ([1.0, 1.01, 0.99], [2.0, 2.01, 1.99], True),
        # Noise flips a class, or adds an object.
        ([2, 2, 2], [3, 2, 3], False),
        ([[1.0], [1.0, 5.0], [1.0]], [[1.0, 5.0]] * 3, False),
        # It does not hide a difference elsewhere.
        ([[2, 7], [3, 7], [2, 7]], [[2, 8], [2, 8], [3, 8]], True),
        ([[1.0], [1.0, 5.0], [1.0]], [[2.0]] * 3, True),
    ],
)
def test_difference_follows_the_setting_only_if_noise_cannot_explain_it(one, other, follows):
    assert fields_that_follow(runs(*one), runs(*other)) == (["key.field"] if follows else [])


def test_noise_across_many_values_is_no_difference():
    noise = np.random.default_rng(0).normal(size=(6, 10_000))
    values = (np.linspace(1, 2, 10_000) + 1e-7 * noise).astype(np.float32)
    assert fields_that_follow(runs(*values[:3]), runs(*values[3:])) == []


def test_one_run_differs_from_another_by_more_than_rounding_or_by_a_missing_field():
    first, rounded, moved = runs([0.0, 100.0], [1e-6, 100.00001], [1.0, 100.0])
    assert changed_fields(first, rounded) == []
    assert changed_fields(first, moved) == changed_fields(first, {}) == ["key.field"]


def test_error_of_the_device_a_worker_or_the_machine_is_grave_even_behind_another():
    texts = [
        "CUDA error: an illegal memory access was encountered",
        " out of memory at /src/coordinate_map_gpu.cu:100",
        "CUBLAS_STATUS_EXECUTION_FAILED",
        "DataLoader worker (pid 7) is killed by signal: Segmentation fault.",
        "DefaultCPUAllocator: can't allocate memory",
    ]
    for error in MemoryError(), OSError("stale handle"), *map(RuntimeError, texts):
        later = KeyError("points")
        later.__context__ = error
        assert is_grave(error) and is_grave(later)
    in_worker = 'Caught ValueError in DataLoader worker process 0.\n  File "/cuda/parse.py"\nempty'
    assert not is_grave(ValueError(in_worker))
