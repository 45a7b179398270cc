"""Packed labels read as the dictionary that they were made from."""

from sys import getsizeof
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from kubefront.cache.storage import packed_labels
from kubefront.cache.storage.packed_labels import PackedLabels

# Few letters, so that one name often begins or ends another, or equals a value.
NAMES, VALUES = st.text("ab/", min_size=1, max_size=3), st.text("ab", max_size=2)


@given(st.dictionaries(NAMES, VALUES), NAMES, st.integers(1, 5))
def test_they_equal_the_dictionary(labels, name, per_block):
    with patch.object(packed_labels, "_LABELS_PER_BLOCK", per_block):
        packed = PackedLabels(labels)
    assert dict(packed) == labels and len(packed) == len(labels)
    assert packed.get(name) == labels.get(name)
    assert packed.keys() & {name: 1}.keys() == labels.keys() & {name}


def test_their_size_covers_the_text_and_is_a_fraction_of_the_dictionarys():
    labels = {f"k{number:05}": f"v{number:05}" for number in range(20_000)}
    unpacked = getsizeof(labels) + sum(map(getsizeof, (*labels, *labels.values())))
    assert 12 * len(labels) < getsizeof(PackedLabels(labels)) < unpacked / 8
