import copy

import pytest

from kubefront.kube.user import ANONYMOUS, User


def test_users_are_equal_only_if_every_part_is():
    user = User("ann", "1", ["a"], {"k": ["v"], "l": ["w"]})
    same = User("ann", "1", ("a",), {"l": ("w",), "k": ("v",)})
    assert user == same == copy.deepcopy(user)
    assert hash(user) == hash(same)
    assert user not in {
        User("bob", "1", ["a"], user.extra),
        User("ann", "2", ["a"], user.extra),
        User("ann", "1", ["b"], user.extra),
        User("ann", "1", ["a"], {"k": ["v"]}),
    }


def test_a_user_cannot_be_changed():
    user = User("ann", extra={"k": ["v"]})
    with pytest.raises(AttributeError):
        user.name = "admin"
    with pytest.raises(TypeError):
        user.extra["k"] = ("w",)


def test_groups_are_dropped_by_name_or_prefix():
    user = User("ann", groups=["a", "ab", "team:x", "team:y", "teams"])
    assert user.without_groups(["a", "team:*"]).groups == ("ab", "teams")
    assert user.without_groups([]) is user


def test_system_authenticated_is_added_once_and_never_to_the_anonymous():
    user = User("ann", groups=["a"]).authenticated()
    assert user.groups == ("a", "system:authenticated")
    assert user.authenticated() is user
    assert ANONYMOUS.authenticated() is ANONYMOUS


@pytest.mark.parametrize("text", ["a\nb", "a\r", "a\0", "\ta", "a\x7f", "a\x85", " a", "a ", "a\udcff"])
def test_text_that_a_header_would_alter_is_a_flaw_in_any_part(text):
    for user in (User(text), User("a", text), User("a", groups=[text]), User("a", extra={"k": [text]})):
        assert user.flaw()


@pytest.mark.parametrize("text", ["Zoë Ng", "研究", "a,b", "a\u200cb", "100%", "a\xa0b"])
def test_ordinary_names_have_no_flaw(text):
    assert User(text, text, [text], {text: [text]}).flaw() is None
