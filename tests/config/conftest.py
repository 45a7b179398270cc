import pytest

from kubefront.config import Config, ConfigError
from tests.config.samples import NAMED_FILES


@pytest.fixture
def load(tmp_path):
    """Load text or bytes as k.yaml, in a folder that holds the files which the samples name."""
    for name in NAMED_FILES:
        (tmp_path / name).touch()

    def load(content):
        path = tmp_path / "k.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Config.load(path)

    return load


@pytest.fixture
def refusal(load, tmp_path):
    """The error for a file, without the folder's name."""

    def refusal(content):
        with pytest.raises(ConfigError) as caught:
            load(content)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal
