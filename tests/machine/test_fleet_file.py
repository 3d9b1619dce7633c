"""A target file in which the GPUs have drivers of their own."""

import json

import pytest

from gpufix.machine.survey import NamedTarget, require_target


@pytest.mark.parametrize("driver", [None, "580"])
def test_the_oldest_driver_is_the_targets(tmp_path, driver):
    gpus = [{"name": "A100", "driver": "550"}, {"name": "T4", "driver": "470"}]
    document = {"gpus": gpus, "driver": driver, "platform": "linux-64"}
    (file := tmp_path / "fleet.json").write_text(json.dumps(document))
    assert require_target(NamedTarget(files=(file,))).driver == "470"
