import pytest
from packaging.requirements import Requirement

from gpufix.project.model import Entry, Origin, find_bystander


@pytest.mark.parametrize(
    ("text", "cuda"),
    [
        ("paddlepaddle-gpu==1.8.5.post107", "10"),
        ("paddlepaddle-gpu==1.8.5.post97", "9"),
        ("paddlepaddle-gpu==2.0.0.post90", "9.0"),
        ("paddlepaddle-gpu==2.5.2.post117", "11.7"),
        ("nvidia-dali-cuda110", "11"),
        ("cumm-cu124", "12.4"),
    ],
)
def test_the_cuda_in_a_name_or_a_tag(text, cuda):
    wanted = Requirement(text)
    entry = Entry(
        text=text, installer="pip", origin=Origin(""), name=wanted.name, requirement=wanted
    )
    assert find_bystander(entry)[1] == cuda
