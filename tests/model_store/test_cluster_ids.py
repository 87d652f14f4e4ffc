"""Writers that share a store never reserve the same cluster id."""

from concurrent.futures import ThreadPoolExecutor

from model_store.cluster_ids import copy_cluster_ids, reserve_cluster_ids
from model_store.storage import open_storage


def test_concurrent_reservations_are_disjoint(tmp_path):
    storage, counts = open_storage(str(tmp_path)), [1, 2, 3] * 8
    with ThreadPoolExecutor(8) as threads:
        starts = list(threads.map(lambda n: reserve_cluster_ids(storage, "a", 5, n), counts))
    ids = [start + i for start, n in zip(starts, counts, strict=True) for i in range(n)]
    assert (len(set(ids)), min(ids) >= 5) == (sum(counts), True)
    assert reserve_cluster_ids(storage, "another name", 0, 1) == 0


def test_a_copy_keeps_the_used_ids(tmp_path):
    source, target = (open_storage(str(tmp_path / name)) for name in ("source", "target"))
    assert reserve_cluster_ids(source, "a", 3, 2) == 3
    copy_cluster_ids(source, target, "a")
    assert reserve_cluster_ids(target, "a", 0, 1) == 5
