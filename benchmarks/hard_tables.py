"""Hard clustering tables: overlapping clusters, lattices, noise, and datasets from R packages.

In each list, the tables at even indices were used to tune `recommended`, and those at odd indices
are held out. Preserve the split: add tables in pairs, and never tune on a held-out table.
"""

import io
import shutil
import subprocess
import sys

import numpy as np

from benchmarks.group_tables import (
    TAU,
    build_generator,
    make_blobs,
    rotate_randomly,
    sample_arc,
    sample_ball,
    sample_box,
    sample_centers,
    sample_count,
    sample_normal,
    sample_polyline,
)


def sample_lattice(rng, step, half_width, *predicates, jitter=0.2):
    """Return the points of a jittered lattice for each `predicate(x, y)`. The first match wins."""
    points = np.mgrid[-half_width:half_width:step, -half_width:half_width:step].reshape(2, -1).T
    points = points + rng.uniform(-jitter, jitter, points.shape) * step
    inside = np.array([predicate(*points.T) for predicate in predicates])
    return [points[mask & (inside.argmax(axis=0) == index)] for index, mask in enumerate(inside)]


def make_ellipse_predicate(cx, cy, rx, ry=None):
    return lambda x, y: ((x - cx) / rx) ** 2 + ((y - cy) / (ry or rx)) ** 2 < 1


def make_rectangle_predicate(left, bottom, right, top):
    return lambda x, y: (left < x) & (x < right) & (bottom < y) & (y < top)


def sample_curve(rng, n, noise, *coordinates, exponent=1.0):
    t = rng.random(n) ** exponent
    rows = np.transpose([coordinate(t) for coordinate in coordinates])
    return rows + rng.normal(0, noise, rows.shape)


def sample_square_outline(rng, n, side, noise):
    return sample_polyline(rng, n, side * np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]), noise)


def make_collinear_blobs(rng):
    n, separation = sample_count(rng, 100, 400), rng.uniform(3, 3.8)
    return [
        sample_normal(rng, n, [separation * index, 0.4 * separation * index]) for index in range(3)
    ]


def make_round_and_rotated_blobs(rng):
    n = sample_count(rng, 500, 2000)
    rotated = sample_normal(rng, n, [0, 0], [1.6, 0.7]) @ [[0.7, -0.7], [0.7, 0.7]]
    return [sample_normal(rng, n, [0, 0], [1, 1.2]), rotated + rng.uniform(2.1, 2.5, 2)]


def make_heavy_tailed_blobs(rng, k_range, separation):
    """Return elongated clusters with Student's t tails."""
    n, groups = sample_count(rng, 200, 330), []
    for center in sample_centers(rng, sample_count(rng, *k_range), 2, separation):
        rows = sample_normal(rng, n, [0, 0], [1, rng.uniform(0.45, 1)])
        groups.append(center + rotate_randomly(rng, rows / (rng.chisquare(6, (n, 1)) / 6) ** 0.5))
    return groups


def make_blobs_on_circles(rng):
    """Return a central cluster, a small circle of clusters and a large circle of clusters."""
    n, n_inner, n_outer = (
        sample_count(rng, 35, 70),
        sample_count(rng, 5, 7),
        sample_count(rng, 5, 9),
    )
    directions = np.exp(
        1j * TAU * np.r_[np.arange(n_inner) / n_inner, np.arange(n_outer) / n_outer]
    )
    centers = np.r_[0, directions * np.repeat([6, 19], [n_inner, n_outer])]
    return [sample_normal(rng, n, [center.real, center.imag]) for center in centers]


def make_blob_grid(rng):
    n, grid_size = sample_count(rng, 50, 120), sample_count(rng, 3, 6)
    return [
        sample_normal(rng, n, 4.5 * np.array(cell)) for cell in np.ndindex(grid_size, grid_size)
    ]


def make_touching_balls(rng):
    n = sample_count(rng, 80, 200)
    return [
        sample_ball(rng, n, center, 1.0)
        for center in sample_centers(rng, sample_count(rng, 3, 6), 3, 1.9)
    ]


def make_star(rng):
    """Return a round cluster and elongated radial clusters that overlap it."""
    n, n_arms = sample_count(rng, 120, 250), sample_count(rng, 3, 5)
    groups = [sample_normal(rng, n, [0, 0], 0.7)]
    for rotation in np.exp(1j * TAU * (np.arange(n_arms) / n_arms + rng.random())):
        rows = sample_normal(rng, n, [4, 0], [1.2, 0.45]) @ [1, 1j] * rotation
        groups.append(np.c_[rows.real, rows.imag])
    return groups


def make_perpendicular_ellipses(rng):
    n = sample_count(rng, 150, 300)
    return [sample_normal(rng, n, [0, 0], [0.6, 3]), sample_normal(rng, n, [4.5, 1], [2.2, 0.6])]


def make_imbalanced_blobs(rng):
    centers = sample_centers(rng, sample_count(rng, 6, 9), 2, 11)
    return [
        sample_normal(
            rng, *((1200, center, 1.0) if index < 2 else (sample_count(rng, 40, 90), center, 1.7))
        )
        for index, center in enumerate(centers)
    ]


def make_lattice_arc_and_ellipse(rng):
    is_in_outer_ellipse = make_ellipse_predicate(0, 0.3, 2.4, 2.2)
    return sample_lattice(
        rng,
        rng.uniform(0.17, 0.24),
        3,
        make_ellipse_predicate(0, 1.0, 1.0, 1.3),
        lambda x, y: (
            is_in_outer_ellipse(x, y)
            & ~make_ellipse_predicate(0, 1.0, 1.2, 1.5)(x, y)
            & (y < 0.5 - 0.1 * x * x)
        ),
    )


def make_lattice_discs(rng):
    """Return discs of unequal size, two pairs of which are connected by a bridge."""
    discs = [(-4, 3, 1.9), (-1.5, -2.7, 2.7), (-5.4, -4.2, 1), (4.5, 3, 1.8), (4.5, -1.4, 1.7)]
    ellipses = [
        make_ellipse_predicate(x, y, r * rng.uniform(0.95, 1.05))
        for x, y, r in [*discs, (0.3, 3.5, 1)]
    ]
    step = rng.uniform(0.25, 0.32)
    *groups, first_bridge, second_bridge = sample_lattice(
        rng,
        step,
        7,
        *ellipses,
        make_rectangle_predicate(4.3, 0, 4.7, 1.5),
        make_rectangle_predicate(-5, -3.9, -3.5, -3.5),
        jitter=0.35,
    )
    groups[3], groups[2] = (
        np.vstack([groups[3], first_bridge]),
        np.vstack([groups[2], second_bridge]),
    )
    return groups


def make_lattice_squares(rng):
    squares = (
        make_rectangle_predicate(-3, -3, 0, 0),
        make_rectangle_predicate(0.5, -3, 2, -1.5),
        make_rectangle_predicate(-1, 0.5, 3, 2.5),
    )
    return sample_lattice(rng, rng.uniform(0.12, 0.2), 3, *squares, jitter=0.02)


def make_lattice_diamonds(rng):
    def make_diamond_predicate(center_x):
        return lambda x, y: abs(x - center_x) + abs(y) < 1.08

    diamonds = map(make_diamond_predicate, (-2, 0, 2)[: sample_count(rng, 2, 3)])
    return sample_lattice(rng, rng.uniform(0.07, 0.1), 3.2, *diamonds, jitter=0.3)


def make_mixed_shapes(rng):
    """Return a core in a thick ring, two touching blobs, and a dense region in a sparse one."""
    step = rng.uniform(0.2, 0.26)
    core, _, ring, patch = sample_lattice(
        rng,
        step,
        7,
        make_ellipse_predicate(-3, -2, 0.6),
        make_ellipse_predicate(-3, -2, 1),
        make_ellipse_predicate(-3, -2, 2),
        make_ellipse_predicate(4, 0, 1.2, 1.6),
    )
    pair = [sample_normal(rng, 60, [x, 3.5], 0.5) for x in (-4.3, -1.8)]
    return [
        core,
        ring,
        patch,
        sample_ball(rng, 40, np.array([4, 0]), 3, inner_fraction=0.65),
        *pair,
    ]


def make_dense_and_sparse_boxes(rng):
    n = sample_count(rng, 150, 400)
    return [sample_box(rng, n, [0, 0], [1, 1]), sample_box(rng, n, [1.2, -1], [4.5, 2.5])]


def make_chevron(rng):
    n = sample_count(rng, 300, 600)
    return [
        sample_polyline(rng, n, [[0, 0], [2, 3], [4, 0]], 0.22),
        sample_box(rng, n, [-1, -1], [5, 4]),
    ]


def make_parabolas(rng):
    n, noise = sample_count(rng, 300, 600), rng.uniform(0.13, 0.18)
    return [
        sample_curve(rng, n, noise, lambda t: 3 * t - 1.5, lambda t: 6 * (t - 0.5) ** 2),
        sample_curve(rng, n, noise, lambda t: 3 * t, lambda t: 2.1 - 6 * (t - 0.5) ** 2),
    ]


def make_linked_rings(rng):
    n = sample_count(rng, 300, 700)
    return [sample_arc(rng, n, [1.1 * index, index % 2], 1, 0.03) for index in range(4)]


def make_close_rings(rng):
    n = sample_count(rng, 800, 1600)
    return [sample_ball(rng, n, np.zeros(2), radius, 1 - 0.1 / radius) for radius in (1, 1.25, 1.5)]


def make_maze(rng):
    walls = [
        [[0, 0], [0, 6], [6, 6]],
        [[1, 5], [1, 0], [6, 0], [6, 2]],
        [[2, 1], [2, 5], [6, 5], [6, 3]],
        [[3, 1], [5, 1], [5, 4]],
        [[3, 2], [3, 4], [4, 4]],
    ]
    return [sample_polyline(rng, sample_count(rng, 200, 900), wall, 0.24) for wall in walls]


def make_parallel_waves(rng):
    """Return parallel sine waves whose noise increases with x."""
    n, groups = sample_count(rng, 500, 1100), []
    for index in range(sample_count(rng, 3, 4)):
        x = rng.uniform(0, 8, n)
        groups.append(np.c_[x, np.sin(x) + index + rng.normal(0, 0.03 + 0.017 * x)])
    return groups


def make_squares_in_outline(rng):
    n = sample_count(rng, 200, 400)
    squares = [
        sample_box(rng, n, [x, y], [x + 1.4, y + 1.4]) for x in (0.7, 2.9) for y in (0.7, 2.9)
    ]
    return [sample_square_outline(rng, 3 * n, 5, 0.12), *squares]


def make_helices(rng):
    n = sample_count(rng, 250, 600)
    helix_coordinates = [lambda t: np.cos(12 * t), lambda t: np.sin(12 * t), lambda t: 5 * t]
    strands = [sample_curve(rng, n, 0.08, *helix_coordinates) * [side, side, 1] for side in (1, -1)]
    return [*strands, sample_normal(rng, n, [4, 0, 2], 0.5)]


def make_blobs_in_shell(rng):
    n = sample_count(rng, 300, 700)
    inside = [sample_normal(rng, n, [x, 0, 0], 0.12) for x in (-0.35, 0.35)]
    return [*inside, sample_ball(rng, 3 * n, np.zeros(3), 1.2, inner_fraction=0.92)]


def make_varying_density_arcs(rng):
    n = sample_count(rng, 220, 350)
    x, y = (lambda t: np.cos(np.pi * t)), (lambda t: np.sin(np.pi * t))
    sparse = sample_curve(rng, n // 3, 0.1, x, y, exponent=1.4)
    return [sparse, [1, 0.45] - sample_curve(rng, n, 0.08, x, y, exponent=0.8)]


def make_blobs_in_arc(rng):
    """Return two blobs that touch the surrounding arc."""
    n = sample_count(rng, 90, 140)
    inside = [sample_normal(rng, n, [x, 0], [0.17, 0.24]) for x in (-0.42, 0.42)]
    return [*inside, sample_arc(rng, n, [0, 0], 1.1, 0.04, -0.13, 0.63)]


def make_shapes_with_noise_curve(rng, bars=False):
    """Return thick shapes crossed by a thin sine curve of noise rows."""
    n = sample_count(rng, 450, 700)
    if bars:
        groups = [sample_polyline(rng, n, [[x, 0], [x + 1, 4]], 0.45) for x in np.arange(6) * 1.7]
    else:
        groups = [
            sample_ball(rng, 2 * n, np.array([1.5, 2]), 1.8, inner_fraction=0.6),
            sample_polyline(rng, n, [[4.3, 4], [4.3, 0.3], [6.5, 0.3]], 0.35),
            sample_ball(rng, n, np.array([6.3, 2.6]), 1.0),
            sample_polyline(rng, 2 * n, [[8.2, 0], [8.2, 4], [10, 4], [10, 0]], 0.33),
        ]
    wave = sample_curve(rng, n // 4, 0.03, lambda t: 10 * t, lambda t: 2 + np.sin(9 * t))
    nearest = np.argmin(
        [np.square(wave[:, None] - group).sum(axis=2).min(axis=1) for group in groups], 0
    )
    return [np.vstack([rows, wave[nearest == index]]) for index, rows in enumerate(groups)]


def make_unequal_shapes(rng):
    n = sample_count(rng, 250, 450)
    return [
        sample_polyline(rng, 3 * n, [[0, 0], [2, 1], [4, 0], [6, 1]], 0.3),
        sample_polyline(rng, n, [[0, 1.3], [2, 2.3], [4, 1.3], [6, 2.3]], 0.3),
        sample_ball(rng, n, np.array([1, 4.2]), 1.3),
        sample_normal(rng, n, [3.5, 4], 0.22),
        sample_arc(rng, n, [5.5, 4], 1, 0.08, -0.2, 0.45),
    ]


def make_tall_stripes(rng):
    n = sample_count(rng, 500, 2000)
    return [
        sample_normal(rng, n, [x, 0], [1, 0]) + sample_box(rng, n, [0, 0], [0, 30]) for x in (0, 5)
    ]


def make_line_segments(rng):
    n = sample_count(rng, 60, 150)
    return [
        sample_polyline(rng, n, [[0, 0], [4, 0.3]], 0.05),
        sample_polyline(rng, n // 2, [[4.8, 0.4], [6, 0.5]], 0.05),
        sample_normal(rng, n // 2, [2, 1], 0.13),
    ]


# A table's name is part of its seed: renaming it changes the table.
GENERATORS = {
    "Overlapping groups": {
        "three in a row": build_generator(make_collinear_blobs),
        "round and slanted": build_generator(make_round_and_rotated_blobs),
        "15 peaked": build_generator(make_heavy_tailed_blobs, k_range=(12, 18), separation=3.4),
        "8 peaked": build_generator(make_heavy_tailed_blobs, k_range=(6, 10), separation=3.2),
        "on circles": build_generator(make_blobs_on_circles),
        "in a grid": build_generator(make_blob_grid),
        "star": build_generator(make_star),
        "touching balls": build_generator(make_touching_balls),
        "splashes": build_generator(make_perpendicular_ellipses),
        "long, overlapping": build_generator(
            make_blobs, k_range=(6, 10), separation=2.4, elongation=4, size_range=(150, 300)
        ),
        "40 overlapping": build_generator(
            make_blobs, k_range=(30, 50), separation=3.8, size_range=(80, 100)
        ),
        "25 unequal": build_generator(
            make_blobs,
            k_range=(20, 30),
            separation=4.2,
            size_ratio=3,
            std_ratio=1.6,
            size_range=(150, 250),
        ),
        "few, small and touching": build_generator(
            make_blobs, k_range=(3, 4), separation=4, elongation=1.6, size_range=(25, 50)
        ),
        "few, unequal and touching": build_generator(
            make_blobs, k_range=(3, 5), separation=3.6, size_ratio=4, std_ratio=2
        ),
        "overlapping, 5 columns": build_generator(
            make_blobs, k_range=(3, 6), d_range=(4, 6), separation=3.6, size_range=(80, 200)
        ),
        "overlapping, 20 columns": build_generator(
            make_blobs, k_range=(2, 6), d_range=(16, 32), separation=4.5, size_range=(100, 300)
        ),
        "giants and dwarfs": build_generator(make_imbalanced_blobs),
        "in thick noise": build_generator(
            make_blobs, k_range=(4, 7), separation=8, std_ratio=2, noise_fraction=0.3
        ),
        "wide, many": build_generator(
            make_blobs, k_range=(12, 20), d_range=(32, 128), separation=14, size_range=(40, 70)
        ),
        "wide, unequal": build_generator(
            make_blobs, k_range=(4, 9), d_range=(12, 40), separation=8, size_ratio=8, std_ratio=2
        ),
    },
    "Lattices and shapes": {
        "lattice cup": build_generator(make_lattice_arc_and_ellipse),
        "lattice squares": build_generator(make_lattice_squares),
        "lattice discs": build_generator(make_lattice_discs),
        "lattice diamonds": build_generator(make_lattice_diamonds),
        "assortment": build_generator(make_mixed_shapes),
        "dense by sparse": build_generator(make_dense_and_sparse_boxes),
        "chevron": build_generator(make_chevron),
        "linked rings": build_generator(make_linked_rings),
        "parabolas": build_generator(make_parabolas),
        "thinning arcs": build_generator(make_varying_density_arcs),
        "close rings": build_generator(make_close_rings),
        "maze": build_generator(make_maze),
        "tracks": build_generator(make_parallel_waves),
        "frames": build_generator(make_squares_in_outline),
        "helices": build_generator(make_helices),
        "caged": build_generator(make_blobs_in_shell),
        "horseshoe": build_generator(make_blobs_in_arc),
        "dashes": build_generator(make_line_segments, n_outliers=4),
        "streaked shapes": build_generator(make_shapes_with_noise_curve, noise_fraction=0.08),
        "streaked bars": build_generator(
            make_shapes_with_noise_curve, noise_fraction=0.1, bars=True
        ),
        "unequal shapes": build_generator(make_unequal_shapes, noise_fraction=0.05),
        "tall stripes": build_generator(make_tall_stripes),
    },
}

# (package, dataset, class column, *other non-feature columns).
R_DATASETS = [
    ("mlbench", "Glass", "Type"),
    ("mlbench", "Vehicle", "Class"),
    ("mlbench", "Ionosphere", "Class"),
    ("mlbench", "Sonar", "Class"),
    ("mlbench", "Zoo", "type"),
    ("mlbench", "Soybean", "Class"),
    ("mlbench", "BreastCancer", "Class", "Id"),
    ("mlbench", "HouseVotes84", "Class"),
    ("mlbench", "Satellite", "classes"),
    ("mlbench", "Shuttle", "Class"),
    ("mlbench", "Vowel", "Class", "V1"),
    ("mlbench", "PimaIndiansDiabetes", "diabetes"),
    ("mclust", "diabetes", "class"),
    ("mclust", "thyroid", "Diagnosis"),
    ("MASS", "crabs", "sp", "sex", "index"),
    ("mclust", "banknote", "Status"),
]
_READ_DATASET_SCRIPT = """
args <- commandArgs(TRUE)
table <- head(na.omit(get(data(list = args[2], package = args[1]))), 3000)
table <- table[c(args[3], setdiff(names(table), args[-(1:2)]))]
write.table(data.matrix(table), row.names = FALSE, col.names = FALSE)
"""


def load_r_dataset(*dataset_spec):
    """Return `(X, labels)`, or None. The datasets are GPL-licensed, so they are read from R."""
    if shutil.which("Rscript"):
        process = subprocess.run(
            ["Rscript", "-e", _READ_DATASET_SCRIPT, *dataset_spec], capture_output=True, check=False
        )
        if not process.returncode:
            table = np.loadtxt(io.BytesIO(process.stdout))
            return table[:, 1:].copy(), table[:, 0].astype(int)
    print(f"({dataset_spec[1]} needs R's package {dataset_spec[0]})", file=sys.stderr)
    return None


def iter_hard_tables(seed):
    """Yield `(is_held_out, kind, name, X, labels)` for each table."""
    for kind, generators in GENERATORS.items():
        for index, (name, generate) in enumerate(generators.items()):
            yield (
                bool(index % 2),
                kind,
                name,
                *generate(np.random.default_rng([seed, *name.encode()])),
            )
    for index, dataset_spec in enumerate(R_DATASETS):
        if table := load_r_dataset(*dataset_spec):
            yield bool(index % 2), "Real tables", dataset_spec[1], *table
