import pytest

from quarantine.scenes import QuickScene


@pytest.fixture(scope="session")
def quick_scene(tmp_path_factory):
    return QuickScene(tmp_path_factory.mktemp("quick") / "it's a {scene} é").save()


@pytest.fixture
def quick(quick_scene):
    return quick_scene.restore()
