"""The cap on stored weights holds at every moment, also while a file is being written."""

from hypothesis import given
from hypothesis import strategies as st

from sortsweep.store.disk_cap import DiskCap
from sortsweep.store.windows import FolderStore

KEYS = [f"{number:032x}" for number in range(6)]


def stored_bytes(store):
    return sum(path.stat().st_size for path in store.folder.glob("*/*"))


@given(
    st.integers(0, 30),
    st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from(["weights", "partial"]), st.integers(1, 12)), max_size=9),
)
def test_a_write_is_allowed_only_if_it_fits_beside_all_that_is_stored(tmp_path_factory, limit, writes):
    store = FolderStore(tmp_path_factory.mktemp("windows"))
    cap = DiskCap(limit, expendable=KEYS[:4], kept={KEYS[4]})
    kept_sizes = {}
    for key, kind, size in writes:
        fits = cap.make_room(store, size, also_kept=[KEYS[5]])
        assert fits == (sum(kept_sizes.values()) + size <= limit)
        if fits:
            # The new content lies beside the old until it is complete.
            assert stored_bytes(store) + size <= limit
            store.put(key, kind, bytes(size))
            if key not in cap.expendable:
                kept_sizes[key, kind] = size
    assert all(len(store.get(key, kind)) == size for (key, kind), size in kept_sizes.items())


def test_weights_go_in_order_and_not_for_a_write_that_cannot_fit(tmp_path):
    store = FolderStore(tmp_path)
    for key in KEYS[:3]:
        store.put(key, "weights", bytes(10))
    cap = DiskCap(30, expendable=[KEYS[1], KEYS[0]], kept={KEYS[2]})
    assert not cap.make_room(store, 21)
    assert stored_bytes(store) == 30
    assert cap.make_room(store, 10)
    assert [store.get(key, "weights") is not None for key in KEYS[:3]] == [True, False, True]
