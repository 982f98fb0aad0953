import json

import pytest


@pytest.fixture(scope="session")
def exact(reference):
    return json.loads((reference / "playlist/reference.json").read_text())
