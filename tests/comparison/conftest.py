import dataclasses
import json

import pytest

import spineboard


@pytest.fixture
def compare():
    """Compare, and check what holds of every result."""

    def checked(*sides, **options):
        result = spineboard.compare(*sides, **options)
        json.dumps(dataclasses.asdict(result), allow_nan=False)
        for quantity in result.quantities:
            if (bins := quantity.histogram) is not None:
                count = len(bins.labels) or len(bins.edges) - 1
                assert 0 < count == len(bins.old) == len(bins.new) <= 64, quantity.name
        return result

    return checked
