"""Results of a comparison that are odder or larger than a run would give."""

from dataclasses import replace

from spineboard.comparison.result import (
    ChangedEvent,
    Comparison,
    Difference,
    EventCounts,
    FieldChange,
    FileCounts,
    Histogram,
    LeftOut,
    LoneEvent,
    Place,
    Quantity,
    Side,
)

IDENTICAL = Comparison(
    format=1,
    verdict="identical",
    paired_verdict="identical",
    reasons=[],
    old=Side("v1", "campaign", 2, 200, ["0.15.5"], 40_000, 0.5),
    new=Side("v2", "campaign", 2, 200, ["1.4.3"], 50_000, None),
    rerun=None,
    files=FileCounts(2, 2),
    events=EventCounts(200, 0, 0, 0, 0),
    left_out=[],
    fixed=[],
    broken=[],
    only_old=[],
    only_new=[],
    quantities=[],
    fields=[],
    most_changed=[],
    same_files=0,
)


def quantity(name, histogram=None, changed=True, **facts):
    how = "shift" if changed else None
    usual = Quantity(
        name, "value", None, 50, 51, 0.02, 0.02, changed, how, 1, 200, 0.01, 0.01, 0.01, histogram
    )
    return replace(usual, **facts)


def everything(size, text="name"):
    """Return a result with `size` of each thing, and `text` wherever a user's words can be."""
    names = [f"{text}{number}" for number in range(size)]
    numbers = Histogram(list(range(65)), [], [999_999] * 64, list(range(1000, 1064)))
    kinds = Histogram([], [f"{text}{number}" for number in range(64)], [5] * 64, [*range(64)])
    lost = [LoneEvent(name, 1, 0, 0, 1, 7, "q1", text, name, name) for name in names]
    lone = [LoneEvent(name, 1, None, None, None, None) for name in names[:100]]
    place = Place(f"/nowhere/{text}", 0)
    return replace(
        IDENTICAL,
        verdict="different",
        paired_verdict="different",
        reasons=["broken", "only_old", "quantities", "fields", "fixed", "only_new"],
        old=replace(IDENTICAL.old, path=text, versions=names),
        rerun=text,
        files=FileCounts(size, 3 * size),
        events=EventCounts(200 * size, 200, 100, 2 * size, 2 * size),
        left_out=[LeftOut(n, "new", why, text) for n in names for why in ("unfinished", "damaged")],
        fixed=lost,
        broken=lost,
        only_old=lone,
        only_new=lone,
        quantities=[
            quantity(
                f"{text}.kind", kinds, kind="category", label=text, old_mean=0.3, new_mean=0.2
            ),
            *(quantity(name, numbers, changed) for changed in (True, False) for name in names),
        ],
        fields=[FieldChange(name, "incomparable", text, name, 1) for name in names],
        most_changed=[
            ChangedEvent(name, 0, 0, 1, 7, place, place, 1, [Difference(text, 1, None, 1)])
            for name in names[:20]
        ],
    )
