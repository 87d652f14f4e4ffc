"""Generators of labelled clustering tables. The seed determines sizes, layout and rows.

Each `make_*` function returns a list of clusters, each an array of shape (n_rows, n_features).
Noise rows have label -1. In this module, `n` is a row count, `d` a dimension and `k` a cluster
count.
"""

from pathlib import Path

import numpy as np
from sklearn import datasets

TAU = 2 * np.pi


def sample_count(rng, low, high):
    """Return a log-uniform integer in [low, high]."""
    return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))


def sample_normal(rng, n, center, std=1.0):
    return np.add(center, rng.normal(size=(n, len(center))) * std)


def sample_ball(rng, n, center, radius=1.0, inner_fraction=0.0):
    """Sample uniformly from a ball, or from the shell outside `inner_fraction * radius`."""
    d = len(center)
    directions = rng.normal(size=(n, d))
    lengths = rng.uniform(inner_fraction**d, 1, (n, 1)) ** (1 / d)
    return center + directions / np.linalg.norm(directions, axis=1)[:, None] * lengths * radius


def sample_box(rng, n, low, high):
    return rng.uniform(low, high, (n, len(low)))


def sample_arc(rng, n, center, radius, noise, start=0.0, end=1.0):
    angles = rng.uniform(start, end, n) * TAU
    return sample_normal(rng, n, center, noise) + radius * np.c_[np.cos(angles), np.sin(angles)]


def sample_polyline(rng, n, vertices, noise):
    vertices = np.array(vertices, float)
    cumulative_lengths = np.r_[0, np.linalg.norm(np.diff(vertices, axis=0), axis=1).cumsum()]
    positions = rng.uniform(0, cumulative_lengths[-1], n)
    points = np.transpose(
        [np.interp(positions, cumulative_lengths, column) for column in vertices.T]
    )
    return points + rng.uniform(-noise, noise, points.shape)


def rotate_randomly(rng, rows):
    return rows @ np.linalg.qr(rng.normal(size=(rows.shape[1],) * 2))[0]


def sample_centers(rng, k, d, separation):
    """Return `k` closely packed points whose pairwise distances exceed `separation`."""
    points, half_width = np.zeros((1, d)), separation * 0.3
    while len(points) < k:
        point, half_width = rng.uniform(-half_width, half_width, d), half_width * 1.004
        if np.linalg.norm(points - point, axis=1).min() > separation:
            points = np.vstack([points, point])
    return points


def make_blobs(
    rng,
    k_range=(2, 8),
    d_range=(2, 2),
    separation=6.0,
    size_range=(40, 300),
    size_ratio=1,
    std_ratio=1,
    elongation=1,
):
    """Return Gaussian clusters.

    The cluster count, dimension and base cluster size are sampled from the three ranges.
    `size_ratio` and `std_ratio` bound the ratios between clusters, and `elongation` is the ratio
    of a cluster's longest axis to its shortest.
    """
    k, d, n = (sample_count(rng, *bounds) for bounds in (k_range, d_range, size_range))
    groups = []
    for center in sample_centers(rng, k, d, separation):
        std = elongation ** -rng.permutation(np.linspace(0, 1, d)) / std_ratio ** rng.random()
        size = max(15, int(n / size_ratio ** rng.random()))
        groups.append(center + rotate_randomly(rng, sample_normal(rng, size, np.zeros(d), std)))
    return groups


def make_nested_blobs(rng):
    return [
        group + center
        for center in sample_centers(rng, 3, 2, 32)
        for group in make_blobs(rng, (2, 5), separation=6, size_range=(60, 80))
    ]


def make_large_and_small_blobs(rng):
    large = [sample_normal(rng, 900, center) for center in sample_centers(rng, 3, 2, 9)]
    return large + [
        sample_normal(rng, 50, center + 50, 2.0) for center in sample_centers(rng, 4, 2, 14)
    ]


def make_discs(rng, bridged=False):
    centers = sample_centers(rng, sample_count(rng, 4, 8), 2, 2.2)
    radii = rng.uniform(0.45, 1.05, len(centers))
    groups = [sample_ball(rng, int(220 * r * r), c, r) for c, r in zip(centers, radii, strict=True)]
    for i in range(2 * bridged):
        j = np.argsort(np.linalg.norm(centers - centers[i], axis=1))[1]
        groups[i] = np.vstack([groups[i], sample_polyline(rng, 14, centers[[i, j]], 0.03)])
    return groups


def make_tiles(rng, separation=0.15):
    n, grid_size = sample_count(rng, 150, 500), sample_count(rng, 2, 3)
    corners = [np.array([i, j]) * (1 + separation) for i in range(grid_size) for j in range(2)]
    return [sample_box(rng, n, corner, corner + 1) for corner in corners]


def make_touching_squares(rng):
    n = sample_count(rng, 200, 500)
    rotation = np.array([[1, 1], [-1, 1]])
    return [
        sample_box(rng, n, [offset, offset], [offset + 1, offset + 1]) @ rotation.T
        for offset in (0, 1)
    ]


def make_density_ramps(rng):
    """Return two rectangles whose densities peak at the narrow space between them."""
    n = sample_count(rng, 400, 700)
    slabs = [np.c_[rng.triangular(0, 0, 2, n) + 0.12, rng.random(n)] for _ in range(2)]
    return [slabs[0], slabs[1] * [-1, 1]]


def make_concentric_rings(rng, noise=0.07, has_core=False):
    n = sample_count(rng, 250, 700)
    groups = [sample_arc(rng, n, [0, 0], 1 + r, noise) for r in range(sample_count(rng, 2, 3))]
    return [sample_normal(rng, n, [0, 0], 0.25), *groups[1:]] if has_core else groups


def make_separate_rings(rng):
    return [
        sample_arc(rng, 400, center, 1, 0.04)
        for center in sample_centers(rng, sample_count(rng, 3, 5), 2, 2.4)
    ]


def make_interlocked_rings(rng):
    n = sample_count(rng, 300, 600)
    links = [np.c_[sample_arc(rng, n, [x, 0], 1, 0.06), rng.normal(0, 0.06, n)] for x in (0, 1)]
    return [links[0], links[1][:, [0, 2, 1]]]


def make_core_and_shell(rng):
    n = sample_count(rng, 250, 600)
    return [
        sample_normal(rng, n, [0, 0, 0], 0.1),
        sample_ball(rng, n, np.zeros(3), inner_fraction=0.9),
    ]


def make_spirals(rng, evenly_spaced=False):
    n_arms, n = (
        sample_count(rng, 2, 3),
        sample_count(rng, *((90, 130) if evenly_spaced else (400, 900))),
    )
    groups = []
    for arm in range(n_arms):
        t = np.linspace(0.05, 1, n) ** 0.7 if evenly_spaced else rng.uniform(0.04, 1, n) ** 0.5
        angles = TAU * (1.3 * t + arm / n_arms)
        curve = (t + 0.1)[:, None] * np.c_[np.cos(angles), np.sin(angles)]
        groups.append(curve + sample_normal(rng, n, [0, 0], 0.003 if evenly_spaced else 0.015))
    return groups


def make_moons(rng, noise=0.07, size_ratio=1):
    n = sample_count(rng, 250, 600)
    upper = sample_arc(rng, n // size_ratio, [0, 0], 1, noise, 0, 0.5)
    return [upper, sample_arc(rng, n, [1, 0.4], 1, noise, 0.5, 1)]


def make_arc_and_disc(rng):
    n = sample_count(rng, 100, 200)
    half_ring = sample_ball(rng, 4 * n, np.zeros(2), 2.1, inner_fraction=0.53)
    return [sample_ball(rng, n, np.array([0, 0.1]), 1.0), half_ring[half_ring[:, 1] < -0.2]]


def make_blobs_in_ring(rng):
    n = sample_count(rng, 90, 200)
    inside = [sample_normal(rng, n, [x, 0], 0.17) for x in (-0.42, 0.42)]
    return [*inside, sample_arc(rng, n, [0, 0], 1.25, 0.05, -0.15, 0.65)]


def make_stripes(rng, amplitude=0.0):
    n, x = sample_count(rng, 200, 600), np.linspace(0, 6, 7)
    heights = amplitude * (np.arange(7) % 2)
    return [
        sample_polyline(rng, n, np.c_[x, heights + y], 0.13) for y in range(sample_count(rng, 2, 5))
    ]


def make_parallel_ellipses(rng):
    n, rotation = sample_count(rng, 80, 400), rotate_randomly(rng, np.eye(2))
    return [
        sample_normal(rng, n, [0, 6 * y], [12, 1]) @ rotation
        for y in range(sample_count(rng, 2, 4))
    ]


def make_crossing_ellipses(rng):
    n, angles = sample_count(rng, 150, 500), np.arange(sample_count(rng, 2, 3)) * 1.1 + rng.random()
    rotations = [[[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in angles]
    return [sample_normal(rng, n, [0, 0], [10, 0.6]) @ rotation for rotation in rotations]


def make_dense_in_sparse_blob(rng):
    n = sample_count(rng, 100, 400)
    return [sample_normal(rng, n, [0, 0], 1), sample_normal(rng, n, [rng.uniform(1, 3), 0], 0.15)]


def make_face(rng):
    n = sample_count(rng, 80, 250)
    eyes = [sample_normal(rng, n, [x, 0.35], 0.06) for x in (-0.35, 0.35)]
    mouth = sample_arc(rng, n, [0, 0], 0.55, 0.025, 0.58, 0.92)
    return [*eyes, mouth, sample_arc(rng, 4 * n, [0, 0], 1, 0.02)]


def make_letters(rng, size_range=(250, 700)):
    """Return interleaved thick letters, bands and discs."""
    n = sample_count(rng, *size_range)
    groups = [
        sample_polyline(rng, 2 * n, [[3, 0], [0, 0], [0, 4], [3, 4]], 0.35),
        sample_ball(rng, n, np.array([1.8, 2]), 0.95),
        sample_polyline(rng, 2 * n, [[4.2, 0], [4.2, 4], [6, 1.5], [7.8, 4], [7.8, 0]], 0.3),
        sample_box(rng, n // 2, [5.1, -0.3], [6.9, 0.6]),
        sample_polyline(rng, n, [[0, 5.2], [8, 5.2]], 0.25),
        sample_ball(rng, 2 * n, np.array([10.4, 2]), 1.8, inner_fraction=0.65),
        sample_ball(rng, n // 4, np.array([10.4, 2]), 0.55),
    ]
    return groups[: sample_count(rng, 4, 7)]


def make_bars_and_blob(rng):
    n = sample_count(rng, 80, 250)
    horizontal_bar, vertical_bar = (
        sample_box(rng, 2 * n, [0, 0], [4, 0.9]),
        sample_box(rng, n, [0, 1.6], [0.8, 5]),
    )
    return [horizontal_bar, vertical_bar, sample_normal(rng, n, [3, 3.3], 0.4)]


def make_blobs_with_noise_features(rng):
    groups = make_blobs(rng, (2, 5), (4, 4), separation=8)
    return [np.c_[rows, rng.normal(size=(len(rows), 8))] for rows in groups]


def make_lognormal_blobs(rng):
    groups = make_blobs(rng, (2, 5), (3, 8), separation=5.5, size_range=(100, 300))
    return [np.exp(6 + 0.55 * rows) for rows in groups]


def make_student_t_blobs(rng):
    centers, n = sample_centers(rng, sample_count(rng, 3, 6), 3, 8), sample_count(rng, 80, 300)
    return [
        center + sample_normal(rng, n, [0] * 3) / (rng.chisquare(3, (n, 1)) / 3) ** 0.5
        for center in centers
    ]


def make_correlated_blobs(rng):
    """Return imbalanced, partly overlapping clusters with correlated features."""
    groups = make_blobs(
        rng,
        (3, 7),
        (4, 7),
        separation=3.6,
        size_range=(100, 250),
        size_ratio=6,
        std_ratio=1.5,
        elongation=2,
    )
    mixing = rng.normal(size=(groups[0].shape[1], sample_count(rng, 7, 25)))
    return [rows @ mixing + sample_normal(rng, len(rows), mixing[0] * 0, 0.7) for rows in groups]


def make_topic_embeddings(rng):
    """Return unit vectors like sentence embeddings: a mean and a 6-D subspace for each topic."""
    d, n, groups = sample_count(rng, 100, 384), sample_count(rng, 50, 120), []
    for _ in range(sample_count(rng, 4, 14)):
        topic_variation = rng.normal(size=(n, 6)) @ rng.normal(size=(6, d)) * 0.25
        rows = sample_normal(rng, n, rng.normal(size=d) * 0.55) + topic_variation
        groups.append(rows / np.linalg.norm(rows, axis=1)[:, None])
    return groups


def sample_sklearn_dataset(rng, load_dataset, n_classes=None):
    """Return a 90% sample of a scikit-learn dataset, split by class."""
    X, y = load_dataset(return_X_y=True)
    is_selected = rng.random(len(X)) < 0.9
    labels = rng.permutation(np.unique(y))[:n_classes]
    return [X[is_selected & (y == label)] for label in labels]


def sample_penguins(rng):
    csv_path = Path(__file__).parents[1] / "examples" / "penguins.csv"
    X = np.genfromtxt(csv_path, delimiter=",", skip_header=1, usecols=(2, 3, 4, 5))
    y = np.genfromtxt(csv_path, str, delimiter=",", skip_header=1, usecols=0)
    is_selected = (rng.random(len(X)) < 0.9) & ~np.isnan(X).any(axis=1)
    return [X[is_selected & (y == label)] for label in np.unique(y)]


def build_generator(make_clusters, noise_fraction=0.0, n_outliers=0, **options):
    """Return a function from a random generator to shuffled `(X, labels)`.

    It adds `noise_fraction * n_rows` uniform noise rows and `n_outliers` distant rows to the
    clusters.
    """

    def generate(rng):
        groups = make_clusters(rng, **options)
        X = np.vstack(groups)
        low, high = X.min(axis=0), X.max(axis=0)
        outliers = X.mean(axis=0) + sample_ball(
            rng, n_outliers, low * 0, 2.0, inner_fraction=0.5
        ) * (high - low)
        noise_rows = np.vstack([sample_box(rng, int(noise_fraction * len(X)), low, high), outliers])
        labels = np.repeat([*range(len(groups)), -1], [*map(len, groups), len(noise_rows)])
        order = rng.permutation(len(labels))
        return np.vstack([X, noise_rows])[order], labels[order]

    return generate


MANY_CLUSTER_OPTIONS = {"size_range": (60, 150)}
# A table's name is part of its seed: renaming it changes the table.
GENERATORS = {
    "Round groups": {
        "apart": build_generator(make_blobs, separation=8),
        "apart, 3 to 10 columns": build_generator(make_blobs, d_range=(3, 10), separation=8),
        "small": build_generator(make_blobs, k_range=(2, 5), size_range=(25, 45), separation=7),
        "touching": build_generator(make_blobs, separation=4.2),
        "touching, 3 columns": build_generator(
            make_blobs, k_range=(3, 6), d_range=(3, 3), separation=4.2
        ),
        "overlapping": build_generator(
            make_blobs, k_range=(2, 3), separation=3.3, size_range=(400, 1500), elongation=1.6
        ),
        "10 to 20": build_generator(
            make_blobs, k_range=(10, 20), separation=6.5, size_range=(40, 200)
        ),
        "10 to 20, touching": build_generator(
            make_blobs, k_range=(10, 20), separation=4.2, elongation=2, size_range=(150, 300)
        ),
        "10 to 20, overlapping": build_generator(
            make_blobs, k_range=(10, 20), separation=3.0, elongation=1.6, size_range=(200, 300)
        ),
        "20 to 35": build_generator(
            make_blobs, k_range=(20, 35), separation=4.4, **MANY_CLUSTER_OPTIONS
        ),
        "35 to 50": build_generator(
            make_blobs, k_range=(35, 50), separation=5, **MANY_CLUSTER_OPTIONS
        ),
        "in families": build_generator(make_nested_blobs),
        "far rows": build_generator(make_blobs, n_outliers=5),
        "background": build_generator(
            make_blobs, noise_fraction=0.12, k_range=(3, 8), separation=9
        ),
        "heavy tails": build_generator(make_student_t_blobs),
        "corner to corner": build_generator(make_touching_squares),
        "tiles": build_generator(make_tiles),
    },
    "Unequal or long groups": {
        "sizes": build_generator(make_blobs, k_range=(3, 8), size_ratio=15, size_range=(300, 700)),
        "spreads": build_generator(make_blobs, k_range=(3, 7), std_ratio=5, separation=4),
        "sizes and spreads": build_generator(
            make_blobs,
            k_range=(3, 8),
            size_ratio=8,
            std_ratio=4,
            separation=4.5,
            size_range=(200, 500),
        ),
        "small and unequal": build_generator(
            make_blobs,
            k_range=(3, 5),
            size_ratio=3,
            std_ratio=3,
            elongation=2,
            separation=4,
            size_range=(40, 70),
        ),
        "few large, many small": build_generator(make_large_and_small_blobs),
        "long": build_generator(make_blobs, k_range=(3, 9), elongation=6, separation=3.5),
        "cigars": build_generator(make_parallel_ellipses),
        "crossing": build_generator(make_crossing_ellipses),
        "tight in broad": build_generator(make_dense_in_sparse_blob),
        "discs": build_generator(make_discs),
        "bridged discs": build_generator(make_discs, bridged=True),
        "slopes": build_generator(make_density_ramps),
        "bars and a blob": build_generator(make_bars_and_blob),
    },
    "Curved and nested shapes": {
        "rings": build_generator(make_concentric_rings),
        "blurred rings": build_generator(make_concentric_rings, noise=0.15),
        "rings, background": build_generator(make_concentric_rings, noise_fraction=0.06),
        "ring and core, far rows": build_generator(
            make_concentric_rings, has_core=True, n_outliers=12
        ),
        "rings apart": build_generator(make_separate_rings),
        "chain": build_generator(make_interlocked_rings),
        "shell": build_generator(make_core_and_shell),
        "spirals": build_generator(make_spirals),
        "thin spirals": build_generator(make_spirals, evenly_spaced=True),
        "moons": build_generator(make_moons),
        "blurred moons": build_generator(make_moons, noise=0.13),
        "unequal moons": build_generator(make_moons, size_ratio=3),
        "cup and ball": build_generator(make_arc_and_disc),
        "ring round blobs": build_generator(make_blobs_in_ring),
        "stripes": build_generator(make_stripes),
        "zigzags": build_generator(make_stripes, amplitude=0.8),
        "zigzags, background": build_generator(make_stripes, amplitude=0.6, noise_fraction=0.08),
        "face": build_generator(make_face),
        "letters": build_generator(make_letters, size_range=(120, 300)),
        "letters, background": build_generator(
            make_letters, noise_fraction=0.1, size_range=(600, 900)
        ),
    },
    "Wide or skewed tables": {
        "10 to 100 columns": build_generator(
            make_blobs, d_range=(10, 100), separation=9, size_range=(40, 150)
        ),
        "idle columns": build_generator(make_blobs_with_noise_features),
        "amounts": build_generator(make_lognormal_blobs),
        "measurements": build_generator(make_correlated_blobs),
        "topics": build_generator(make_topic_embeddings),
    },
    "Real tables": {
        "iris": build_generator(sample_sklearn_dataset, load_dataset=datasets.load_iris),
        "wine": build_generator(sample_sklearn_dataset, load_dataset=datasets.load_wine),
        "breast cancer": build_generator(
            sample_sklearn_dataset, load_dataset=datasets.load_breast_cancer
        ),
        "digits": build_generator(sample_sklearn_dataset, load_dataset=datasets.load_digits),
        "four digits": build_generator(
            sample_sklearn_dataset, load_dataset=datasets.load_digits, n_classes=4
        ),
        "penguins": build_generator(sample_penguins),
    },
}


def _sample_correlated(rng, n, d):
    return sample_normal(rng, n, np.zeros(d)) + sample_normal(rng, n, [0, 0]) @ rng.normal(
        size=(2, d)
    )


NULL_GENERATORS = {
    "normal": lambda rng, n, d: sample_normal(rng, n, np.zeros(d)),
    "even": lambda rng, n, d: rng.random((n, d)),
    "correlated": _sample_correlated,
    "skewed": lambda rng, n, d: rng.exponential(size=(n, d)),
    "amounts": lambda rng, n, d: np.exp(5 + 0.5 * _sample_correlated(rng, n, d)),
    "heavy tails": lambda rng, n, d: rng.standard_t(4, (n, d)),
    "answers": lambda rng, n, d: (3 + 0.7 * _sample_correlated(rng, n, d + 4)).round().clip(1, 5),
}


def iter_labelled_tables(seed):
    """Yield `(kind, name, X, labels)` for each table."""
    for kind, generators in GENERATORS.items():
        for name, generate in generators.items():
            yield kind, name, *generate(np.random.default_rng([seed, *name.encode()]))


def iter_null_tables(seed):
    """Yield `(name, X)` for each table without clusters."""
    for name, generate in NULL_GENERATORS.items():
        rng = np.random.default_rng([seed, *name.encode()])
        for d_range in (2, 3), (4, 100):
            X = generate(rng, sample_count(rng, 100, 2000), sample_count(rng, *d_range))
            yield f"{name}, {len(X)} x {X.shape[1]}", X
