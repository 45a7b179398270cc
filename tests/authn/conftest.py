import pytest

from tests.authn.issuer import Issuer, write_file


@pytest.fixture
def issuer(plane, cleanup):
    return cleanup.enter_context(Issuer(plane))


@pytest.fixture
def sign_on(run_gateway, tmp_path):
    """Starts a gateway whose AuthenticationConfiguration has these issuers."""

    def start(*issuers, cluster=None, authentication=None, **more):
        file = write_file(tmp_path / "authn.yaml", *issuers, **more)
        return run_gateway(cluster, authentication={"configFile": file, **(authentication or {})})

    return start
