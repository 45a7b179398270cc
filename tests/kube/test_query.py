import random

import pytest

from kubefront.kube.query import MAX_PARAMETERS, Query
from kubefront.kube.status import StatusError


@pytest.mark.parametrize(
    ("raw", "items"),
    [
        ("", []),
        ("a=1&b=2&a=3", [("a", "1"), ("b", "2"), ("a", "3")]),
        ("watch&x=", [("watch", ""), ("x", "")]),
        ("&&a=b=c&", [("a", "b=c")]),
        ("=v", [("", "v")]),
        ("%61+b=c+%2B%3B%26", [("a b", "c +;&")]),
        ("a=%C3%A9&b=%FF", [("a", "é"), ("b", "\ufffd")]),
        ("a=1;b=2&c=3", [("c", "3")]),
        ("a=%zz&b=%4&c=%&%=d&a=ok", [("a", "ok")]),
        ("a=1#b", [("a", "1#b")]),
    ],
)
def test_reads_as_go_does(raw, items):
    assert Query(raw).items() == items
    assert Query(raw).raw == raw


def test_the_first_value_counts_even_when_empty():
    query = Query("labelSelector=&labelSelector=a%3Db")
    assert query.get("labelSelector", "absent") == ""
    assert query.get_all("labelSelector") == ["", "a=b"]
    assert query.get("other", "absent") == "absent"
    assert "labelSelector" in query
    assert "other" not in query


def test_replace_leaves_no_other_spelling_of_the_name():
    query = Query("label%53elector=a&x=%FF#&labelSelector=b;c&labelSelector")
    assert query.replace("labelSelector", "t in (a,b)").raw == "x=%FF%23&labelSelector=t+in+%28a%2Cb%29"
    assert query.without("labelSelector", "x").raw == ""


def test_the_number_of_parameters_is_bounded():
    full = Query("&".join(["a=1"] * MAX_PARAMETERS))
    assert len(full.items()) == MAX_PARAMETERS
    for too_many in (lambda: Query(full.raw + "&"), lambda: full.replace("labelSelector", "a")):
        with pytest.raises(StatusError, match="more than 1000 parameters") as refusal:
            too_many()
        assert refusal.value.code == 400


def test_repr_holds_no_values():
    assert "hunter2" not in repr(Query("command=hunter2"))


def test_edits_of_random_queries_change_one_name_only():
    rng = random.Random(1)
    pieces = ["a", "b", "%61", "=", "=", "&", "&", ";", "%", "%2", "%26", "%3D", "+", "#", "%FF", "%C3%A9"]
    for _ in range(5000):
        query = Query("".join(rng.choices(pieces, k=rng.randrange(14))))
        value = "".join(rng.choices([*pieces, " ", "é", "\n"], k=rng.randrange(5)))
        others = [item for item in query.items() if item[0] != "a"]
        replaced = query.replace("a", value)
        assert Query(replaced.raw).items() == [*others, ("a", value)]
        assert Query(query.without("a").raw).items() == others
        assert not set(replaced.raw) & set("; #\n")
