"""Made-up reconstructions in SPINE's own classes, stored by SPINE's own writer. It is not physics.

An event is drawn from its number: about ten particles and 1,000 hits in four modules, with heavy
tails, and a scale that its particles share. A change is a function that edits such a `Sketch`.

    write(old, events(range(200)))
    write(new, events(range(200), more_energy), version=2)
"""

from dataclasses import dataclass, replace

import h5py
import numpy as np
from spine.data import Flash, ObjectList, RecoInteraction, RecoParticle
from spine.io.write.hdf5 import HDF5Writer

from spineboard_demo.products import header

FIRST_TIME = 1_700_000_000
SHOWER, TRACK = 0, 1
# What spine-prod's lite outputs keep.
LITE = ("index", "run_info", "meta", "reco_particles", "reco_interactions")


@dataclass
class Sketch:
    """One particle. Its other fields follow from these."""

    points: np.ndarray
    charges: np.ndarray
    pid: int
    interaction: int
    is_primary: bool
    scores: np.ndarray
    energy_scale: float = 1
    length_scale: float = 1


def modules(points):
    return 2 * (points[:, 0] > 0) + (points[:, 2] > 1300)


def sketches(number, particles=10):
    rng = np.random.default_rng(number)
    count, scale = 1 + rng.poisson(particles - 1), rng.lognormal(0, 0.6)
    vertices = rng.uniform(-50, 50, (1 + count // 5, 3)) + np.array([0, -268, 1300])
    drawn = []
    for _ in range(count):
        hits = int(np.clip(scale * rng.lognormal(4, 0.9), 3, 3000))
        interaction, direction = int(rng.integers(len(vertices))), rng.normal(size=3)
        steps = np.arange(1, hits + 1)[:, None] * 0.3 * direction / np.linalg.norm(direction)
        points = vertices[interaction] + steps + rng.normal(0, 0.2, (hits, 3))
        pid = int(rng.choice(5, p=[0.3, 0.1, 0.25, 0.1, 0.25]))
        charges, scores = rng.lognormal(-0.5, 0.5, hits), rng.dirichlet(np.full(6, 0.3))
        drawn.append(Sketch(points, charges, pid, interaction, rng.random() < 0.6, scores))
    return drawn


def _particle(number, sketch, index, points, charges):
    is_track, span = sketch.pid > 1, sketch.points[-1] - sketch.points[0]
    length = float(np.linalg.norm(span))
    scores = np.eye(6)[sketch.pid] * 0.6 + sketch.scores * 0.4
    by_range = sketch.energy_scale * (2.2 + sketch.pid) * length**0.8
    return RecoParticle(
        id=number,
        index=index,
        points=points[index],
        depositions=charges[index],
        sources=np.column_stack([modules(points[index])] * 2).astype(np.int32),
        shape=TRACK if is_track else SHOWER,
        pid=sketch.pid,
        pid_scores=scores.astype(np.float32),
        is_primary=sketch.is_primary,
        is_contained=length < 30,
        start_point=points[index[0]],
        end_point=points[index[-1]] if is_track else np.full(3, np.nan, np.float32),
        start_dir=(span / max(length, 1e-9)).astype(np.float32),
        length=length * sketch.length_scale if is_track else np.nan,
        calo_ke=float(1.3 * sketch.energy_scale * sketch.charges.sum()),
        csda_ke=by_range if is_track else np.nan,
        start_dedx=float(sketch.charges[:5].mean() / 0.3),
    )


def event(number, *changes, particles=10, order=None):
    """Return one event's products. `order` shuffles its objects, and leaves its hits in place."""
    drawn = sketches(number, particles)
    for change in changes:
        drawn = change(drawn, np.random.default_rng([number, 1]))
    points = np.concatenate([np.empty((0, 3)), *(s.points for s in drawn)]).astype(np.float32)
    charges = np.concatenate([np.empty(0), *(s.charges for s in drawn)]).astype(np.float32)
    ends = np.cumsum([len(s.points) for s in drawn], dtype=int)
    indexes = np.split(np.arange(len(points), dtype=np.int32), ends[:-1])
    places = range(len(drawn)) if order is None else order.permutation(len(drawn))
    found, groups = [], {}
    for place in places:
        particle = _particle(len(found), drawn[place], indexes[place], points, charges)
        particle.fragment_ids = np.array([place], np.int32)
        found.append(particle)
        groups.setdefault(drawn[place].interaction, []).append((place, particle))
    interactions = []
    for members in groups.values():
        for _, particle in members:
            particle.interaction_id = len(interactions)
        interaction = RecoInteraction.from_particles([particle for _, particle in members])
        interaction.id, interaction.vertex = len(interactions), min(members)[1].start_point
        interactions.append(interaction)
    light = np.random.default_rng([number, 2]).lognormal(3, 1, (2, 48)).astype(np.float32)
    flashes = [Flash(id=i, total_pe=float(pe.sum()), pe_per_ch=pe) for i, pe in enumerate(light)]
    return {
        "index": number,
        **header(number, number, FIRST_TIME + 3 * number, 1000 * number + 7),
        "points": points,
        "depositions": charges,
        "flashes": ObjectList(flashes, Flash()),
        "reco_particles": ObjectList(found, RecoParticle()),
        "reco_interactions": ObjectList(interactions, RecoInteraction()),
    }


def events(numbers, *changes, **options):
    return [event(number, *changes, **options) for number in numbers]


def write(path, products, version=1, keys=None, lite=False):
    """Store events. Their `index` counts from 0, as it does for any input of SPINE's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    keys = keys or (LITE if lite else products[0])
    batch = {key: [own[key] for own in products] for key in keys}
    batch["index"] = list(range(len(products)))
    with HDF5Writer(str(path), overwrite=True, format_version=version, lite=lite) as writer:
        writer(batch, {})
    return path


def jitter(path, rng, size=1e-5):
    """Multiply each reconstructed float of a format 2 file by 1 + `size` times a Gaussian."""
    with h5py.File(path, "r+") as file:
        for key in ("reco_particles", "reco_interactions"):
            table = file[f"products/{key}/fixed"]
            rows = table[:]
            for name in rows.dtype.names:
                if rows[name].dtype.kind == "f":
                    is_set = rows[name] != -1
                    rows[name] *= 1 + size * rng.normal(size=is_set.shape) * is_set
            table[:] = rows
    return path


# Faults.


def more_energy(drawn, rng):
    return [replace(s, energy_scale=1.02) for s in drawn]


def _retyped(sketch, rng):
    return replace(sketch, pid=int(sketch.pid + rng.integers(1, 5)) % 5)


def other_types(drawn, rng):
    return [_retyped(s, rng) if rng.random() < 0.01 else s for s in drawn]


def lengths_in_mm(drawn, rng):
    return [replace(s, length_scale=10) for s in drawn]


def dead_module(drawn, rng):
    alive = [modules(s.points) != 2 for s in drawn]
    pairs = zip(drawn, alive, strict=True)
    return [replace(s, points=s.points[a], charges=s.charges[a]) for s, a in pairs if a.any()]


def nothing(drawn, rng):
    return []


# Noise.


def flip(drawn, rng):
    """Flip one decision: a type, a primary, an interaction, a split, or a merge."""
    at, kind = int(rng.integers(len(drawn))), rng.integers(5)
    one, after, half = drawn[at], drawn[at + 1 :], len(drawn[at].points) // 2
    if kind == 0 and after:
        joined = [np.concatenate([getattr(s, n) for s in (one, after[0])]) for n in _HITS]
        return [*drawn[:at], replace(one, points=joined[0], charges=joined[1]), *after[1:]]
    if kind == 1:
        halves = slice(half), slice(half, None)
        parts = [replace(one, points=one.points[h], charges=one.charges[h]) for h in halves]
    elif kind == 2:
        parts = [replace(one, is_primary=not one.is_primary)]
    elif kind == 3:
        parts = [replace(one, interaction=int(not one.interaction))]
    else:
        parts = [_retyped(one, rng)]
    return [*drawn[:at], *parts, *after]


_HITS = ("points", "charges")
