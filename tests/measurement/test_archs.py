from hypothesis import given
from hypothesis import strategies as st

from gpufix.binaries.fatbin import Container
from gpufix.measurement.binary import (
    find_general_archs,
    find_linked_in_archs,
    find_substantial_archs,
)


def containers(count, archs, size=1000):
    names = (a.replace("P", "compute_") if "P" in a else f"sm_{a}" for a in archs.split())
    return [Container(frozenset(names), size)] * count


def short(archs):
    return " ".join(archs).replace("sm_", "").replace("compute_", "P")


def test_static_libraries_do_not_widen_the_kernels_even_where_they_are_most():
    found = containers(200, "37 50 60 70") + containers(600, "35 50 60 61 70 75")
    found += containers(90, "70 75", size=10**4) + containers(50, "35")
    assert short(find_general_archs(found)) == "37 50 60 70"
    assert short(find_linked_in_archs(found)) == "35 50 60 61 70 75"


def test_containers_for_one_gpu_do_not_narrow_them_even_where_they_come_first():
    found = containers(292, "90a") + containers(227, "75 80 86 89 90a 120a")
    assert (
        short(find_general_archs(found + containers(48, "80 90a 120a"))) == "75 80 86 89 90a 120a"
    )


def test_kernels_for_recent_gpus_do_not_narrow_them_even_where_they_come_first():
    found = containers(48, "80 86 90a") + containers(198, "70 75 80 86 90a")
    assert short(find_general_archs(found)) == "70 75 80 86 90a"


def test_a_stray_container_for_old_gpus_does_not_count():
    found = containers(1, "50 60 70 75 80 90 100") + containers(30, "75 80 90 100 P100")
    assert short(find_general_archs(found)) == "75 80 90 100 P100"


def test_many_tiny_containers_do_not_count():
    found = containers(35, "35", size=9) + containers(180, "35 50 60 70 80 90", size=430)
    assert short(find_general_archs(found)) == "35 50 60 70 80 90"


def test_a_library_for_one_gpu_keeps_its_architecture():
    assert short(find_general_archs(containers(3, "90a"))) == "90a"
    assert find_linked_in_archs(containers(3, "90a")) == ()


ARCHS = st.frozensets(
    st.sampled_from(["sm_75", "sm_86", "sm_90a", "sm_100f", "compute_90"]), min_size=1
)


@given(st.lists(st.builds(Container, ARCHS, st.integers(0, 99)), min_size=1, max_size=60))
def test_the_answer_is_always_the_list_of_a_real_container(found):
    assert frozenset(find_general_archs(found)) in {container.archs for container in found}


def test_a_few_stray_kernels_do_not_make_a_library_serve_their_gpus():
    found = containers(100, "75 P100", 10**6) + containers(9, "80", 10**5)
    found += containers(1, "75 80 P50", 6000)
    assert find_substantial_archs(found) == {"sm_75", "sm_80", "compute_100"}
