"""The little that a comparison knows of SPINE's names. Any other field is measured by its type."""

# These say where an event lay in its input, and nothing of the event.
BOOKKEEPING = frozenset(
    {
        "index",
        "file_index",
        "file_entry_index",
        "source_file_index",
        "source_file_entry_index",
        "source_file_name",
        "source_file_size",
        "source_file_mtime_ns",
    }
)
# An event's total of these stays much the same, however its hits are grouped and labelled.
ADDITIVE = frozenset({"depositions", "size", "depositions_sum", "calo_ke", "ke"})
# One flipped decision, the choice of a vertex, moves these for every particle of an event.
FOLLOW_THE_VERTEX = frozenset({"vertex_distance", "is_primary", "primary_scores"})
# Within a product, the fields that the others follow from. "" is the number of rows.
_FIRST = {"": 0, "module_ids": 1, "size": 2, "units": 3, "shape": 4, "pid": 4, "is_primary": 4}


def is_category(field: str) -> bool:
    """Say whether an integer is a name. Older releases store these with no enum, or as bytes."""
    return field.startswith("is_") or field.endswith(("pdg_code", "pid")) or field == "type"


def is_given(key: str, field: str) -> bool:
    """Say whether a field comes from the input, so that no GPU's noise can reach it."""
    if key.startswith("truth_"):
        return not any(word in field for word in ("match", "adapt", "flash", "crt", "reco"))
    return key in ("trigger", "run_info", "meta", "flashes")


def is_of_hits(quantity: str) -> bool:
    return quantity.startswith(("points", "depositions"))


def is_direction(field: str) -> bool:
    """Say whether a vector's parts are only as precise as its length."""
    return field.endswith(("dir", "momentum"))


def is_time(field: str) -> bool:
    """Say whether a field is a moment, whose origin means nothing."""
    words = field.split("_")
    return bool({"t", "time", "times"}.intersection(words)) and "width" not in words


def is_number_of_object(field: str) -> bool:
    """Say whether a field holds objects' or hits' numbers, which have no size."""
    return field.split("_")[-1] in ("id", "ids", "index") or field.startswith("index_")


def points_at(key: str, field: str) -> str | None:
    """Return the key of the objects whose `id` a field holds."""
    family, _, members = key.partition("_")
    if field == "id":
        return key
    if field in ("match_ids", "best_match_id"):
        return f"{'truth' if family == 'reco' else 'reco'}_{members}"
    if field == "flash_ids":
        return "flashes"
    for noun in ("fragment", "particle", "interaction"):
        if field.endswith((f"{noun}_id", f"{noun}_ids")):
            return f"{family}_{noun}s"
    return None


def moved_by_a_flip(quantity: str) -> int:
    """Count the values that one flip moves. A particle leaves one interaction for another."""
    return 2 if quantity.partition(".")[0].endswith("_interactions") else 1


def depth(key: str, field: str, has_objects: bool) -> tuple[int, int]:
    """Say how late in the reconstruction a quantity is made. A cause comes before its effects.

    `field` is empty for the number of rows.
    """
    if not has_objects:
        level = 0 if key == "points" else 1
    else:
        level = {"fragments": 2, "particles": 3, "interactions": 4}.get(key.split("_")[-1], 2)
    if is_number_of_object(field) and field != "module_ids":
        return 5, level
    return level, _FIRST.get(field, len(_FIRST))
