from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufix.catalog.cuda import load_capabilities
from gpufix.catalog.gpus import find_gpu, list_gpus_named, load_gpus
from gpufix.errors import InputError

NAMES = {
    "2.0": "GTX580; Tesla M2090; Quadro 6000",
    "3.0": "GeForce GTX 680; GRID K520; Quadro K4000",
    "3.5": "Tesla K40m; k40; GeForce GTX TITAN; gtx titan black; 780ti",
    "3.7": "Tesla K80; nvidia-tesla-k80; sm_37",
    "5.0": "GeForce 940MX; GTX 960M; gtx 960 laptop; MX130; Quadro M2000M; 750ti",
    "5.2": "GeForce GTX TITAN X; Titan X Maxwell; GTX 960; Tesla M60; GRID M60-2Q; Quadro M2000",
    "5.3": "Jetson Nano; NVIDIA Tegra X1; NVIDIA Jetson Nano Developer Kit",
    "6.0": "Tesla P100-PCIE-16GB; Tesla P100-PCIE...; Quadro GP100",
    "6.1": """TITAN X (Pascal); NVIDIA TITAN Xp; GTX Titan Xp; 1080ti; GeForce GTX 1060 6GB; 1060m;
        GeForce GTX 1050 Ti with Max-Q Design; GeForce GTX 108...; P106-100; Tesla P40; gtx 1030""",
    "7.0": """Tesla V100-PCIE-16GB; Tesla V100-SXM2-32GB-LS; Tesla V100-SXM3-32GB-H; v100; V100-32;
        Tesla V100S-PCIE-32GB; Tesla V100-DGXS-32GB; GRID V100DX-16Q; Tesla V100-SXM2...;
        Tesla V100S-PCI...; TITAN V; teslav100""",
    "7.2": "Xavier; Jetson Xavier NX; Jetson AGX Xavier",
    "7.5": """2070S; RTX 2080 Ti; GTX 2080 Ti; GeForce RTX 208...; Quadro RTX 6000; TITAN RTX; T4;
        RTX Titan; nvidia-tesla-t4; GRID T4-16Q; NVIDIA T1000 8GB; GTX 1660S; T4G; RTX 8000; 75;
        Turing; NVIDIA T600 Laptop GPU; GeForce GTX 1650 wi...; GRID T4-1B4; GRID RTX6000P-6Q; T-4;
        Tesla-T4-SHARED; Tesla T4, 535.104.05""",
    "8.0": """NVIDIA A100-SXM4-80GB; NVIDIA A100 80GB PCIe; a100_80g; 8x A100; A100 x8; Tesla A100;
        NVIDIA A100-SXM...; NVIDIA A100 80G...; NVIDIA A100-PCI...; NVIDIA A800-SXM4-80GB; A30;
        GRID A100D-40C; NVIDIA A100-PG509-200; NVIDIA A100-SXM4-40GB MIG 3g.20gb; DGX A100;
        GRID A100DX-1-10CME; gpu:a100:2; gpu_8x_a100_sxm4; NVIDIA A100-SXM4-80GB, 81920 MiB""",
    "8.6": """rtx3090; 3080ti; RTX_3090; geforcertx3090ti; 8.6; sm_86; SM86; compute_86; 8.6+PTX;
        rtxa6000; Quadro RTX A6000; A4000; A10G; NVIDIA A10-24Q; RTX 2050; MX570; 2 x RTX 3090;
        NVIDIA RTX A2000 8GB Laptop GPU; NVIDIA Corporation GA102 [GeForce RTX 3090] (rev a1);
        GPU 0: NVIDIA GeForce RTX 3060 (UUID: GPU-ab00); ASUS ROG Strix RTX 3080 OC 10GB;
        GeForce RTX\N{TRADE MARK SIGN} 3070; RTX\N{NO-BREAK SPACE}3090; RTX 3060 12G""",
    "8.7": "Orin (nvgpu); Jetson Orin Nano; Jetson AGX Orin 64GB; orin nx",
    "8.9": """GeForce RTX 4060 Laptop GPU; RTX 5880 Ada; RTX 5880; NVIDIA RTX 6000 Ada Generation;
        NVIDIA RTX 4000 SFF Ada Generation; NVIDIA GeForce RTX 4090 D; 4090d; 4070tis; L4; L40S;
        NVIDIA L20; nvidia-l4-vws; NVIDIA L40S-48Q; RTX 4070 Ti SUPER; NVIDIA RTX6000-Ada-48Q;
        NVIDIA GeForce RTX 3050 A Laptop GPU; NVIDIA RTX 6000 Ada Gene...; rtx6000ada""",
    "9.0": """H100 80GB HBM3 MIG 1g.10gb; NVIDIA H100 NVL; NVIDIA H100 PCIe; nvidia-h100-mega-80gb;
        NVIDIA H20; NVIDIA H20-3e; NVIDIA H800; NVIDIA GH200 480GB; NVIDIA GH200 144G HBM3e;
        H200 SXM 141GB; sm_90a; NVIDIA H100XM-80C; H100 SXM5; NVIDIA H100XL-7-94C""",
    "10.0": "NVIDIA B200; GB200 NVL72; sm_100; 10.0",
    "10.3": "NVIDIA B300 SXM6 AC; NVIDIA GB300",
    "11.0": "NVIDIA Thor; Jetson AGX Thor",
    "12.0": """RTX 5090; NVIDIA GeForce RTX 5090 D v2; 5070ti; sm_120; RTX 6000 Pro; RTX 6000D;
        NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition; RTX 6000 Blackwell;
        NVIDIA RTX PRO 5000 72GB Blackwell; nvidia-rtx-pro-6000; NVIDIA RTX 6000D-84Q;
        NVIDIA RTX Pro 6000 Blackwell DC-4-96Q""",
    "12.1": "NVIDIA GB10; DGX Spark",
    "10.7": "Rubin; sm_107",
}


@pytest.mark.parametrize("capability", NAMES)
def test_names_as_they_are_typed_and_printed(capability):
    names = [name.strip() for name in NAMES[capability].split(";")]
    found = {name: {gpu.compute_capability for gpu in list_gpus_named(name)} for name in names}
    assert found == {name: {capability} for name in names}


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("2070S", "GeForce RTX 2070 SUPER"),
        ("V100S", "Tesla V100S"),
        ("NVIDIA A100-SXM4-80GB", "A100"),
        ("sm_86", "Ampere GPU"),
        ("GeForce RTX 208...", "GeForce RTX 208..."),
    ],
)
def test_the_name_that_is_shown(typed, name):
    assert find_gpu(typed).name == name


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("RTX 6000", ["Quadro RTX 6000 (7.5)", "6000 Ada (8.9)", "PRO 6000 Blackwell (12.0)"]),
        ("Titan X", ["GeForce GTX TITAN X (5.2)", "TITAN X (Pascal) (6.1)"]),
        ("GT 730", ["(2.1)", "(3.0)", "(3.5)"]),
        ("titan", ["GeForce GTX TITAN (3.5)", "TITAN RTX (7.5)"]),
        ("Ampere", ["(8.0)", "(8.6)"]),
        ("NVIDIA GeForce ...", ["more"]),
    ],
)
def test_an_ambiguous_name_lists_its_meanings(typed, offered):
    with pytest.raises(InputError, match="different builds") as raised:
        find_gpu(typed)
    assert [part for part in offered if part not in raised.value.message] == []


@pytest.mark.parametrize(
    "typed",
    [
        *(
            "",
            "...",
            "NVIDIA",
            "RTX",
            "RTX 9090",
            "RTX 580",
            "RTX 4090 Ti",
            "A1000000",
            "3090,4090",
        ),
        *("Radeon RX 580", "Apple M4", "Arc A770", "RTX 3090 Ada", "Graphics Device", "x" * 10**6),
    ],
    ids=lambda typed: typed[:20],
)
def test_an_unknown_name_is_never_guessed(typed):
    assert list_gpus_named(typed) == []
    with pytest.raises(InputError, match="not an NVIDIA GPU that gpufix knows"):
        find_gpu(typed)


def test_a_misspelt_name_gets_suggestions():
    with pytest.raises(InputError) as raised:
        find_gpu("RTX 3009")
    assert "GeForce RTX 3090 (8.6)" in raised.value.remedy


def test_a_version_of_cuda_is_not_a_capability():
    with pytest.raises(InputError, match=r"compute capability 12\.4"):
        find_gpu("12.4")


def test_a_cut_off_name_has_every_completion():
    names = [gpu.name for gpu in list_gpus_named("GeForce RTX 208...")]
    assert names == ["GeForce RTX 2080", "GeForce RTX 2080 SUPER", "GeForce RTX 2080 Ti"]


def test_every_entry_is_found_by_its_own_name_and_by_no_other():
    assert max(Counter(load_gpus()).values()) == 1
    for gpu in load_gpus():
        assert gpu.compute_capability in load_capabilities()
        assert list_gpus_named(gpu.name) == [same for same in load_gpus() if same.name == gpu.name]


@pytest.mark.parametrize("separator", ["", "  ", "-", "_"])
def test_case_and_separators_do_not_matter(separator):
    for gpu in load_gpus():
        assert gpu in list_gpus_named(separator.join(["NVIDIA", *gpu.name.split()]).upper())


@given(st.sampled_from(load_gpus()), st.data())
def test_cutting_a_name_off_never_loses_its_gpu(gpu, data):
    assert gpu in list_gpus_named(gpu.name[: data.draw(st.integers(1, len(gpu.name)))] + "...")


@given(st.text(max_size=40))
def test_any_text_gives_known_capabilities_or_none(text):
    assert {gpu.compute_capability for gpu in list_gpus_named(text)} <= set(load_capabilities())
