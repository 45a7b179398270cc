import pytest

from kubefront.kube.impersonation import with_implied_groups, without_implied_groups
from kubefront.kube.info import request_info
from kubefront.kube.match import Matcher, check_resource
from kubefront.kube.query import Query
from kubefront.kube.user import User

ANN = User("ann", groups=["team:red"])
POD = "/api/v1/namespaces/shop/pods/p"
DEPLOYMENTS = "/apis/apps/v1/deployments"


@pytest.mark.parametrize(
    ("conditions", "path", "expected"),
    [
        ({}, "/version", True),
        ({"users": ["bob", "ann"]}, POD, True),
        ({"users": ["an"]}, POD, False),
        ({"users": ["an*"]}, POD, True),
        ({"groups": ["team:*"]}, POD, True),
        ({"groups": ["team:blue"]}, POD, False),
        ({"users": ["ann"], "verbs": ["list"]}, POD, False),
        ({"verbs": ["*"], "clusters": ["prod"]}, POD, True),
        ({"clusters": ["test"]}, POD, False),
        ({"resources": ["pods"]}, f"{POD}/log", True),
        ({"resources": ["pods/log"]}, f"{POD}/log", True),
        ({"resources": ["pods/log"]}, POD, False),
        ({"resources": ["pods"]}, "/apis/metrics.k8s.io/v1beta1/pods", False),
        ({"resources": ["deployments.apps"]}, DEPLOYMENTS, True),
        ({"resources": ["*.apps"]}, DEPLOYMENTS, True),
        ({"resources": ["*.apps"]}, POD, False),
        ({"resources": ["*"]}, DEPLOYMENTS, True),
        ({"resources": ["*"]}, "/version", False),
        ({"namespaces": ["shop"]}, POD, True),
        ({"namespaces": ["*"]}, DEPLOYMENTS, False),
    ],
)
def test_every_condition_must_hold(conditions, path, expected):
    assert Matcher(**conditions).matches(ANN, request_info("GET", path, Query()), "prod") is expected


@pytest.mark.parametrize(
    ("conditions", "method", "path", "grants", "confines"),
    [
        ({"resources": ["pods"]}, "GET", f"{POD}/log", False, True),
        ({"resources": ["pods/*"]}, "GET", f"{POD}/log", True, True),
        ({"resources": ["pods/*"]}, "GET", POD, True, True),
        ({"resources": ["*"]}, "GET", f"{POD}/log", True, True),
        ({"verbs": ["get"]}, "GET", f"{POD}/log", True, True),
        ({"verbs": ["get"]}, "GET", f"{POD}/exec", False, True),
        ({"verbs": ["get"]}, "POST", f"{POD}/attach", False, True),
        ({"verbs": ["get"]}, "GET", "/api/v1/nodes/n/proxy/exec/x", False, True),
        ({"verbs": ["create"]}, "GET", f"{POD}/portforward", True, True),
        ({"verbs": ["create"]}, "GET", POD, False, False),
        ({"verbs": ["delete"]}, "DELETE", "/api/v1/namespaces/shop/pods", False, True),
        ({"verbs": ["delete"]}, "POST", f"{POD}/eviction", False, True),
        ({"namespaces": ["shop"]}, "GET", DEPLOYMENTS, False, True),
    ],
)
def test_granting_and_confining_both_err_towards_less_access(conditions, method, path, grants, confines):
    matcher, info = Matcher(**conditions), request_info(method, path, Query())
    assert (matcher.grants(ANN, info, "prod"), matcher.confines(ANN, info, "prod")) == (grants, confines)


@pytest.mark.parametrize("pattern", ["deployments", "pod", "Pods", "apps/deployments", "pods.", "pods ", ""])
def test_a_name_that_could_never_match_is_refused(pattern):
    with pytest.raises(ValueError, match=r"deployments\.apps"):
        check_resource(pattern)


@pytest.mark.parametrize("name", ["ann", "system:anonymous", "system:serviceaccount:shop:web"])
@pytest.mark.parametrize("asked", [(), ("red",), ("red", "system:unauthenticated")])
def test_implied_groups_can_be_taken_off_again(name, asked):
    groups = with_implied_groups(name, asked)
    fewest = without_implied_groups(name, groups)
    assert with_implied_groups(name, fewest) == groups
    assert len(fewest) <= len(asked)
